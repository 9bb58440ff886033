#include "braze/plan/arena.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "braze/support/arithmetic.h"

namespace braze {
namespace {

Buffer bytes(Dim count) { return {.type = {DType::kU8, {count}}}; }

TEST(Arena, AChainTakesTwoBuffersAtAnyLength) {
  Bucket bucket{.buffers = {bytes(Dim::symbol("n"))}};
  for (int i = 1; i < 1000; ++i) {
    bucket.buffers.push_back(bucket.buffers.front());
    bucket.launches.push_back({.reads = {i - 1}, .writes = {i}});
  }
  EXPECT_EQ(plan_arena(bucket, {{"n", 1000}}).bytes, 2 * 1024);
  EXPECT_EQ(plan_arena(bucket, {{"n", 0}}).bytes, 0);
}

TEST(Arena, HoldsOnlyArenaBuffersThatAreUsed) {
  const Bucket bucket{.buffers = {{Buffer::Space::kInput, 0, bytes(4096).type}, bytes(4096), bytes(1)},
                      .launches = {{.reads = {0}, .writes = {2}}}};
  EXPECT_EQ(plan_arena(bucket, {}).bytes, kArenaAlignment);
}

TEST(Arena, MergesNeighbouringGaps) {
  const Bucket bucket{.buffers = {bytes(256), bytes(256), bytes(256), bytes(768)},
                      .launches = {{.writes = {0, 1, 2}}, {.reads = {1}}, {.writes = {3}}}};
  EXPECT_EQ(plan_arena(bucket, {}).bytes, 768);
}

TEST(Arena, LiveBuffersNeverOverlapAndLittleIsWasted) {
  for (unsigned seed = 0; seed < 100; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const auto below = [&](int limit) { return static_cast<int>(random() % limit); };
    // Launch i writes buffer i, and reads some that came a little before.
    constexpr int kCount = 60;
    Bucket bucket;
    std::vector<int64_t> sizes;
    std::vector<int> last_use;
    for (int i = 0; i < kCount; ++i) {
      sizes.push_back(below(1 << below(16)));
      last_use.push_back(i);
      bucket.buffers.push_back(bytes(sizes.back()));
      Launch& launch = bucket.launches.emplace_back(Launch{.writes = {i}});
      for (int reads = i == 0 ? 0 : below(4); reads > 0; --reads) {
        launch.reads.push_back(i - 1 - below(std::min(i, 12)));
        last_use[launch.reads.back()] = i;
      }
    }

    const auto [offsets, total] = plan_arena(bucket, {});
    int64_t peak = 0;
    for (int i = 0; i < kCount; ++i) {
      ASSERT_EQ(offsets[i] % kArenaAlignment, 0);
      ASSERT_LE(offsets[i] + sizes[i], total);
      int64_t live = round_up(sizes[i], kArenaAlignment);
      for (int j = 0; j < i; ++j) {
        if (last_use[j] < i) continue;
        live += round_up(sizes[j], kArenaAlignment);
        ASSERT_GE(std::max(offsets[i], offsets[j]), std::min(offsets[i] + sizes[i], offsets[j] + sizes[j]));
      }
      peak = std::max(peak, live);
    }
    EXPECT_LE(total, 2 * peak);
  }
}

}  // namespace
}  // namespace braze
