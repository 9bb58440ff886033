// The three ways to see when each launch ran. All need a run that launches something.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "braze/profiler/attribution.h"
#include "braze/profiler/timed_run.h"

namespace braze {

struct Trace {
  std::vector<Replay> replays;
  std::map<int, std::vector<DeviceKernel>> kernels;  // by launch; only CUPTI sees them
};

Trace trace_with_clock(TimedRun& run);

namespace cuda {

// Waits for all that this process has queued on the GPU, on any stream.
void drain(const Device& device);

// The whole run as one graph, with whatever `observer` adds, and then `epilogue` if there is one.
std::unique_ptr<Recording> record_run(TimedRun& run, LaunchObserver& observer, const Queue::Work& epilogue = {});

// If CUPTI can't be used or trusted, `why_not` gets a clause that says why.
std::optional<Trace> trace_with_cupti(TimedRun& run, std::string& why_not);

// The gap before a launch is what two events measure with nothing between them.
Trace trace_with_events(TimedRun& run);

}  // namespace cuda
}  // namespace braze
