// The one timing method: on a GPU, replays of a CUDA graph between device events; on the CPU, the wall clock.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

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

// One of several ways to do the same work. It runs on the given copy of the operands that must not come from a cache.
using Alternative = std::function<void(Stream, int copy)>;

struct TurnOptions {
  int copies = 1;
  double budget_seconds = 0;                            // for the rounds after the fifth to end within
  std::function<void(size_t)> on_turn = [](size_t) {};  // is told whose work is about to run
};

// Each alternative's median microseconds for one call. They take turns, so that throttling hits all alike. One that is
// clearly behind stops early, and keeps the distance that it had from the best.
std::vector<double> measure_in_turns(Queue& queue, std::span<const Alternative> alternatives,
                                     const TurnOptions& options);

}  // namespace braze
