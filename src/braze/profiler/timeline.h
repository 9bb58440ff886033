// From what the device did to what each launch is charged. Pure arithmetic: nothing here touches a device.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace braze {

// A kernel, memset or copy that ran for a launch. Times are microseconds from any origin.
struct Activity {
  int launch = 0;
  double start = 0;
  double end = 0;
};

// All that ran for one run of the model, in any order.
using Replay = std::vector<Activity>;

// Microseconds. A launch's `duration + gap - overlap` is how much later the run ends for it.
struct LaunchTime {
  int activities = 0;   // with none, all else is 0
  double start = 0;     // from the start of the run
  double duration = 0;  // from its first activity's start to its last one's end
  double gap = 0;       // before it, while the device did nothing
  double overlap = 0;   // of its duration, while an earlier launch still ran
  // The quartiles of own() over the replays.
  double own_low = 0;
  double own_high = 0;

  // What it is charged: a kernel that starts early only waits for the one before it.
  double own() const { return duration - overlap; }
};

struct Timeline {
  std::vector<LaunchTime> launches;
  int64_t replays = 0;
  double median_span = 0;  // of a whole replay, from its first start to its last end
  // Sums over the launches.
  double durations = 0;
  double gaps = 0;
  double overlaps = 0;

  double own() const { return durations - overlaps; }
  double total() const { return durations + gaps - overlaps; }
};

// Each launch's medians over the replays, laid end to end. Launches are numbered in the order of their stream.
Timeline make_timeline(std::span<const Replay> replays, int launches);

}  // namespace braze
