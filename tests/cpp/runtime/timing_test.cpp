#include <gtest/gtest.h>

#include <array>

#include "braze/runtime/timing.h"

namespace braze {
namespace {

// Its clock moves only when work says so.
class ScriptedQueue final : public Queue {
 public:
  Stream own_stream() const override { return nullptr; }
  void submit(Stream stream, const Work& work) override { work(stream); }
  void synchronize() override {}
  void copy(void*, const void*, int64_t, Direction, Stream) override {}
  uint64_t capture_id() const override { return 0; }
  void attach_to_capture(std::shared_ptr<const void>) override {}
  std::unique_ptr<Recording> record(const Work&) override { return nullptr; }

  double time(const Work& work) override {
    const double start = now;
    work(nullptr);
    return now - start;
  }

  double now = 0;
};

TEST(MeasureInTurns, RotatesCopiesStopsLosersEarlyAndIsFairUnderThrottling) {
  constexpr std::array kCosts{100.0, 101.0, 180.0};
  ScriptedQueue queue;
  std::array<int, kCosts.size()> turns{};
  std::array<int, 8> uses{};
  std::vector<Alternative> alternatives;
  for (const double cost : kCosts) {
    // The card halves its speed after the first round.
    alternatives.emplace_back([&, cost](Stream, int copy) {
      queue.now += turns[0] > 2 ? 2 * cost : cost;
      ++uses.at(copy);
    });
  }
  const std::vector<double> times =
      measure_in_turns(queue, alternatives, {.copies = 8, .on_turn = [&](size_t i) { ++turns[i]; }});
  EXPECT_EQ(turns, (std::array{6, 6, 2}));  // one each to size the samples
  for (size_t i = 0; i < kCosts.size(); ++i) EXPECT_DOUBLE_EQ(times[i], 2 * kCosts[i]);
  EXPECT_EQ(uses[7], 11);
}

TEST(MeasureInTurns, TakesWholeLapsOfTheCopies) {
  ScriptedQueue queue;
  std::array<int, 47> uses{};
  const std::vector<Alternative> alternatives{[&](Stream, int copy) {
    queue.now += 6;
    ++uses.at(copy);
  }};
  measure_in_turns(queue, alternatives, {.copies = 47, .on_turn = [](size_t) {}});
  EXPECT_EQ(uses[1], uses.back());
}

}  // namespace
}  // namespace braze
