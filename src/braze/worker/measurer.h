// Checks each candidate of a request against the reference, then times those that are right.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>

#include "braze/runtime/device.h"
#include "braze/tuner/protocol.h"
#include "braze/worker/measurement_data.h"

namespace braze::worker {

class Measurer {
 public:
  explicit Measurer(const Channel& channel) : channel_(channel) {}

  // Tells the channel all that happens.
  void measure(const MeasureRequest& request);

 private:
  struct Runner;

  Runner load(const MeasureRequest& request, size_t plan);
  void run_once(const Runner& runner, MeasurementData& data);
  std::optional<Measurement> check(const Runner& runner, MeasurementData& data);
  void check_and_time(const MeasureRequest& request, MeasurementData& data);
  void announce(Event::Kind kind, size_t plan);

  const Channel& channel_;
  std::optional<Workbench> bench_;
  // Most kernels come again in another bucket, and a library of CUTLASS's is slow to load.
  std::map<std::string, std::unique_ptr<Program>> programs_;
  std::optional<size_t> suspect_;
};

}  // namespace braze::worker
