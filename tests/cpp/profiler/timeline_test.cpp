#include "braze/profiler/timeline.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

namespace braze {
namespace {

Timeline timeline_of(const std::vector<Replay>& replays, int launches) { return make_timeline(replays, launches); }

TEST(Timeline, GapsAreNoLaunchsTime) {
  const Timeline timeline = timeline_of({{{0, 100, 110}, {1, 112, 117}}}, 2);
  EXPECT_EQ(timeline.launches[0].start, 0);
  EXPECT_EQ(timeline.launches[0].gap, 0);
  EXPECT_EQ(timeline.launches[1].start, 12);
  EXPECT_EQ(timeline.launches[1].gap, 2);
  EXPECT_EQ(timeline.launches[1].own(), 5);
  EXPECT_EQ(timeline.total(), 17);
}

TEST(Timeline, ALaunchThatStartsEarlyIsNotChargedForItsWait) {
  // The third starts while the first still runs.
  const Timeline timeline = timeline_of({{{0, 0, 100}, {1, 5, 104}, {2, 8, 110}}}, 3);
  EXPECT_EQ(timeline.launches[0].own(), 100);
  EXPECT_EQ(timeline.launches[1].own(), 4);
  EXPECT_EQ(timeline.launches[1].overlap, 95);
  EXPECT_EQ(timeline.launches[2].own(), 6);
  EXPECT_EQ(timeline.launches[2].start, 8);
  EXPECT_EQ(timeline.durations, 100 + 99 + 102);
  EXPECT_EQ(timeline.total(), 110);
}

TEST(Timeline, ALaunchHiddenByAnotherCostsNothing) {
  const Timeline timeline = timeline_of({{{0, 0, 100}, {1, 10, 20}, {2, 101, 105}}}, 3);
  EXPECT_EQ(timeline.launches[1].duration, 10);
  EXPECT_EQ(timeline.launches[1].own(), 0);
  EXPECT_EQ(timeline.launches[2].gap, 1);
  EXPECT_EQ(timeline.total(), 105);
}

TEST(Timeline, ALaunchMayBeSeveralKernelsOrNone) {
  const Timeline timeline = timeline_of({{{2, 21, 25}, {0, 12, 20}, {0, 0, 1}, {0, 2, 11}}}, 3);
  EXPECT_EQ(timeline.launches[0].activities, 3);
  EXPECT_EQ(timeline.launches[0].own(), 20);
  EXPECT_EQ(timeline.launches[1].activities, 0);
  EXPECT_EQ(timeline.launches[1].duration, 0);
  EXPECT_EQ(timeline.launches[2].gap, 1);
}

TEST(Timeline, OneSlowReplayMovesNoMedian) {
  const Timeline timeline =
      timeline_of({{{0, 0, 10}, {1, 11, 15}}, {{0, 50, 950}, {1, 990, 994}}, {{0, 2000, 2010}, {1, 2011, 2015}}}, 2);
  EXPECT_EQ(timeline.launches[0].own(), 10);
  EXPECT_EQ(timeline.launches[0].own_low, 10);
  EXPECT_EQ(timeline.launches[0].own_high, 455);
  EXPECT_EQ(timeline.total(), 15);
  EXPECT_EQ(timeline.median_span, 15);
}

TEST(Timeline, TheTotalOfAnyReplayIsItsSpan) {
  std::mt19937 random(0);
  for (int trial = 0; trial < 200; ++trial) {
    Replay replay;
    double start = 0;
    for (int i = 0; i < 20; ++i, start += static_cast<double>(random() % 30)) {
      replay.push_back({i, start, start + static_cast<double>(random() % 40)});
    }
    EXPECT_EQ(timeline_of({replay}, 20).total(), std::ranges::max(replay, {}, &Activity::end).end);
  }
}

}  // namespace
}  // namespace braze
