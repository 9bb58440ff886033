#include "braze/runtime/timing.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "braze/support/arithmetic.h"

namespace braze {
namespace {

constexpr size_t kFewestSamples = 5;
constexpr double kMostCalls = 100;

// Times work that is repeated back to back, so that starting a graph and reading a clock count for little.
class Sampler {
 public:
  Sampler(Queue& queue, Alternative work, int calls, int copies)
      : queue_(queue), calls_(calls), sample_([work = std::move(work), calls, copies](Stream stream) {
          for (int i = 0; i < calls; ++i) work(stream, i % copies);
        }) {
    if (const std::shared_ptr<Recording> recording = queue.record(sample_)) {
      sample_ = [recording](Stream stream) { recording->replay(stream); };
    }
  }

  // Returns the seconds that it kept the device busy.
  double take_sample() {
    const double microseconds = queue_.time(sample_);
    times_.insert(std::ranges::upper_bound(times_, microseconds / calls_), microseconds / calls_);
    return 2e-6 * microseconds;
  }

  Timing timing() const {
    const double median = (times_[(times_.size() - 1) / 2] + times_[times_.size() / 2]) / 2;
    return {median, times_.front(), times_.back(), std::ssize(times_)};
  }

 private:
  Queue& queue_;
  int calls_;
  Queue::Work sample_;
  std::vector<double> times_;  // in order
};

int calls_within(double microseconds, double each) {
  return static_cast<int>(std::clamp(microseconds / std::max(each, 1.0), 1.0, kMostCalls));
}

}  // namespace

Timing measure(Queue& queue, const Queue::Work& work, double budget_seconds) {
  constexpr size_t kMostSamples = 200;
  constexpr double kSampleMicroseconds = 1000;
  Sampler sampler(
      queue, [&](Stream stream, int) { work(stream); }, calls_within(kSampleMicroseconds, queue.time(work)), 1);
  for (size_t taken = 0; taken < kFewestSamples || (taken < kMostSamples && budget_seconds > 0); ++taken) {
    budget_seconds -= sampler.take_sample();
  }
  return sampler.timing();
}

std::vector<double> measure_in_turns(Queue& queue, std::span<const Alternative> alternatives,
                                     const TurnOptions& options) {
  constexpr size_t kMostRounds = 50;
  constexpr double kShortestSample = 300;
  // Reading every copy once takes some 60 microseconds. Beside this much work, where they come from doesn't matter.
  constexpr double kLongestSample = 4000;

  std::map<size_t, Sampler> running;
  for (size_t i = 0; i < alternatives.size(); ++i) {
    options.on_turn(i);
    const double each = queue.time([&](Stream stream) { alternatives[i](stream, 0); });
    int calls = std::clamp(options.copies, calls_within(kShortestSample, each), calls_within(kLongestSample, each));
    // After part of a lap, the next sample would start on copies that are still in the cache.
    if (calls > options.copies) calls = static_cast<int>(round_up(calls, options.copies));
    running.try_emplace(i, queue, alternatives[i], calls, options.copies);
  }

  std::vector<double> times(alternatives.size());  // relative to the best's, until the end
  double best = 0;
  double seconds_left = options.budget_seconds;
  const auto is_undecided = [&] { return running.size() > 1 && seconds_left > 0; };
  for (size_t round = 1; round <= kFewestSamples || (round <= kMostRounds && is_undecided()); ++round) {
    best = INFINITY;
    for (auto& [i, sampler] : running) {
      options.on_turn(i);
      seconds_left -= sampler.take_sample();
      best = std::min(best, sampler.timing().median);
    }
    best = std::max(best, 1e-3);  // work that is empty may take no time at all
    for (const auto& [i, sampler] : running) times[i] = sampler.timing().median / best;
    // The more samples there are, the less of a lead is put down to noise.
    const double clearly_behind = best * (1.03 + 0.6 / static_cast<double>(round * round));
    std::erase_if(running,
                  [&](const auto& alternative) { return alternative.second.timing().fastest > clearly_behind; });
  }
  for (double& time : times) time *= best;
  return times;
}

}  // namespace braze
