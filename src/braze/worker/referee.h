// Holds trials: checks each candidate against the reference, then races those that are right.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>

#include "braze/runtime/device.h"
#include "braze/tuner/trial.h"
#include "braze/worker/trial_data.h"

namespace braze::worker {

class Referee {
 public:
  explicit Referee(const Channel& channel) : channel_(channel) {}

  // Tells the channel all that happens.
  void hold(const Trial& trial);

 private:
  struct Runner;

  Runner load(const Trial& trial, size_t plan);
  void run_once(const Runner& runner, TrialData& data);
  std::optional<Verdict> check(const Runner& runner, TrialData& data);
  void judge(const Trial& trial, TrialData& data);
  void announce(Event::Kind kind, size_t plan);

  const Channel& channel_;
  std::optional<Workbench> bench_;
  // Most kernels come again in another bucket, and a library of CUTLASS's is slow to load.
  std::map<std::string, std::unique_ptr<Program>> programs_;
  std::optional<size_t> suspect_;
};

}  // namespace braze::worker
