#include "braze/profiler/attribution.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "support/fails_with.h"

namespace braze {
namespace {

constexpr int kReplays = 4;
constexpr uint64_t kEpoch = 1'800'000'000'000'000'000;  // too many nanoseconds for a double
const std::vector<int> kNodeLaunches{0, 2, 2, 3};

// Launch 1 has no work, 2 is a memset and a kernel, and 3 starts early. Ids are in no order.
std::vector<DeviceRecord> model_records(uint32_t graph = 7) {
  std::vector<DeviceRecord> records;
  for (uint64_t i = 0; i < kReplays; ++i) {
    const uint64_t at = kEpoch + i * 100'000;
    records.push_back({graph, 30, at, at + 10'001, {"braze_kernel"}});
    records.push_back({graph, 10, at + 11'000, at + 12'000, {"memset"}});
    records.push_back({graph, 40, at + 13'000, at + 40'000, {"gemm"}});
    records.push_back({graph, 20, at + 14'000, at + 45'000, {"braze_kernel"}});
  }
  return records;
}

void expect_the_models_times(const std::vector<DeviceRecord>& records) {
  const Attribution found = attribute(records, kNodeLaunches, kReplays);
  ASSERT_EQ(found.replays.size(), kReplays);
  EXPECT_EQ(found.kernels[1].name, "memset");
  EXPECT_EQ(found.kernels[2].name, "gemm");
  const Timeline timeline = make_timeline(found.replays, 4);
  EXPECT_NEAR(timeline.launches[0].own(), 10.001, 1e-9);
  EXPECT_EQ(timeline.launches[1].activities, 0);
  EXPECT_NEAR(timeline.launches[2].own(), 29, 1e-9);
  EXPECT_NEAR(timeline.launches[3].own(), 5, 1e-9);
}

TEST(Attribution, GoesByNodeWhateverOrderRecordsComeIn) {
  std::vector<DeviceRecord> records = model_records();
  std::ranges::shuffle(records, std::mt19937(0));
  expect_the_models_times(records);
}

TEST(Attribution, IgnoresOtherWork) {
  std::vector<DeviceRecord> records = model_records();
  records.push_back({0, 0, kEpoch - 900'000'000, kEpoch + 5000, {"braze_kernel"}});
  for (uint64_t node = 0; node < 4; ++node) records.push_back({8, node, kEpoch + node, kEpoch + 99, {"braze_kernel"}});
  expect_the_models_times(records);
}

TEST(Attribution, ATieInOneReplayIsOutvoted) {
  std::vector<DeviceRecord> records = model_records();
  records[3].start_ns = records[2].start_ns;
  expect_the_models_times(records);
}

TEST(Attribution, ANodeMayRunInParts) {
  std::vector<DeviceRecord> records = model_records();
  for (uint64_t i = 0; i < kReplays; ++i) {
    records.push_back({7, 10, kEpoch + i * 100'000 + 12'100, kEpoch + i * 100'000 + 12'900, {"memset"}});
  }
  expect_the_models_times(records);
}

TEST(Attribution, RefusesToGuess) {
  const auto refusal = [](const std::vector<DeviceRecord>& records, std::string_view part) {
    return fails_with([&] { attribute(records, kNodeLaunches, kReplays); }, {part});
  };
  EXPECT_TRUE(refusal({}, "0 graphs"));
  std::vector<DeviceRecord> records = model_records();
  records.pop_back();
  EXPECT_TRUE(refusal(records, "15 records hold 0 graphs that ran 4 nodes 4 times"));
  records = model_records();
  records[5].start_ns = records[5].end_ns = 0;
  EXPECT_TRUE(refusal(records, "no times"));
  records = model_records();
  std::ranges::copy(model_records(9), std::back_inserter(records));
  EXPECT_TRUE(refusal(records, "2 graphs"));
}

}  // namespace
}  // namespace braze
