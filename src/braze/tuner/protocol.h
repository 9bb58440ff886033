// What the tuner and its worker say to each other: a request goes one way, and Events come back.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "braze/support/channel.h"
#include "braze/tuner/measurement.h"

namespace braze {

// The worker's first message. It changes with the form of any other.
std::string worker_greeting();

// The buffers that make up a quantized weight, each of which needs values of its own kind.
struct QuantizedBuffers {
  int bits = 0;
  int codes = 0;
  int scales = 0;
  int zeros = -1;  // if there are any
};

// Candidates for one region at one shape. Each is a plan of one bucket with no symbols, whose buffers are the region's
// and then its own workspaces. Those are in the arena, as the region's internal buffers are.
struct MeasureRequest {
  std::vector<Plan> plans;        // the first is the reference, which is run once and not timed
  DType precision = DType::kF32;  // the coarsest float that the region rounds to
  double budget_seconds = 0;
  int ordinal = 0;                         // of the GPU
  std::vector<std::string> library_paths;  // to load first, as TuningDevice has them
  std::optional<QuantizedBuffers> quantized;
  std::map<int, std::vector<int64_t>> integers;  // the whole contents of the buffers that random values wouldn't suit
};

inline const Bucket& bucket_of(const Plan& plan) { return plan.entry_points.front().buckets.front(); }

struct Event {
  enum class Kind : uint8_t {
    kLoading,  // these two say whom to blame for what happens next
    kRunning,
    kMeasured,
    kFaulted,  // it is dropped, and has left the device unusable
    kRefused,  // nothing can be measured, for the measurement's reason
    kFinished,
  };
  Kind kind = Kind::kFinished;
  size_t plan = 0;
  Measurement measurement;
};

void send(const Channel& channel, const MeasureRequest& request);
void send(const Channel& channel, const Event& event);

// Nothing if the other end is gone, or the deadline passes.
std::optional<MeasureRequest> receive_request(const Channel& channel);
std::optional<Event> receive_event(const Channel& channel, Channel::Deadline deadline);

}  // namespace braze
