// Candidates are tried in a process of their own, braze-worker: a kernel that faults spoils its CUDA context for good,
// and one that hangs can be stopped only by ending the process.
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "braze/support/process.h"
#include "braze/tuner/protocol.h"

namespace braze {

// $BRAZE_WORKER, else the one that was built or installed with this code, else the first on the PATH. Fails if there is
// none.
std::string find_worker();

// Starts it in `process`. Fails unless it is of this very build.
void start_worker(std::optional<ChildProcess>& process, std::vector<std::string> arguments = {});

struct MeasureResult {
  std::vector<Measurement> measurements;  // one for each plan but the reference
  std::string why_refused;                // if nothing could be measured
};

// The process starts when it is first needed, and again whenever a candidate has ended it.
class Worker {
 public:
  using Duration = std::chrono::milliseconds;

  // A candidate that runs for longer than `patience` has hung.
  MeasureResult measure(MeasureRequest request, Duration patience);

 private:
  // Passes on the measurements until the request ends, and returns the event that ended it.
  Event follow(Duration patience, std::vector<std::optional<Measurement>>& measurements);

  std::optional<ChildProcess> process_;
};

}  // namespace braze
