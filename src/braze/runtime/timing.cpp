#include "braze/runtime/timing.h"

#include <algorithm>
#include <vector>

namespace braze {

Timing measure(Queue& queue, const Queue::Work& work, double budget_seconds) {
  constexpr size_t kFewestSamples = 5;
  constexpr size_t kMostSamples = 200;
  // Short work is repeated back to back within a sample, so that starting a graph and reading a clock count for little.
  constexpr double kSampleMicroseconds = 1000;
  constexpr double kMostCalls = 100;

  const int calls =
      static_cast<int>(std::clamp(kSampleMicroseconds / std::max(queue.time(work), 1.0), 1.0, kMostCalls));
  Queue::Work sample = [&](Stream stream) {
    for (int i = 0; i < calls; ++i) work(stream);
  };
  const std::unique_ptr<Recording> recording = queue.record(sample);
  if (recording) sample = [&](Stream stream) { recording->replay(stream); };

  std::vector<double> times;
  double microseconds_left = budget_seconds * 1e6;
  while (times.size() < kFewestSamples || (times.size() < kMostSamples && microseconds_left > 0)) {
    const double microseconds = queue.time(sample);
    times.push_back(microseconds / calls);
    microseconds_left -= 2 * microseconds;
  }
  std::ranges::sort(times);
  const double median = (times[(times.size() - 1) / 2] + times[times.size() / 2]) / 2;
  return {median, times.front(), times.back(), std::ssize(times)};
}

}  // namespace braze
