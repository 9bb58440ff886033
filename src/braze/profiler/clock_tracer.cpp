#include <chrono>

#include "braze/profiler/tracers.h"

namespace braze {
namespace {

// On the CPU a launch has ended when it returns.
struct Stopwatch final : LaunchObserver {
  using Clock = std::chrono::steady_clock;

  double now() const { return std::chrono::duration<double, std::micro>(Clock::now() - origin).count(); }
  void before(int launch, Stream /*stream*/) override { latest.push_back({.launch = launch, .start = now()}); }
  void after(int /*launch*/, Stream /*stream*/) override { latest.back().end = now(); }

  Clock::time_point origin = Clock::now();
  Replay latest;
};

}  // namespace

Trace trace_with_clock(TimedRun& run) {
  Stopwatch stopwatch;
  Trace trace;
  run.sample(
      [&](Stream stream) {
        stopwatch.latest.clear();
        run.enqueue(stream, &stopwatch);
      },
      [&](double /*microseconds*/) { trace.replays.push_back(stopwatch.latest); });
  return trace;
}

}  // namespace braze
