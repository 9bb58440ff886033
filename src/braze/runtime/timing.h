// The one timing method: on a GPU, replays of a CUDA graph between device events; on the CPU, the wall clock.
#pragma once

#include <cstdint>

#include "braze/runtime/device.h"

namespace braze {

// Microseconds for one call.
struct Timing {
  double median = 0;
  double fastest = 0;
  double slowest = 0;
  int64_t samples = 0;
};

// Takes at least five samples, and more until about `budget_seconds` of work are done.
Timing measure(Queue& queue, const Queue::Work& work, double budget_seconds);

}  // namespace braze
