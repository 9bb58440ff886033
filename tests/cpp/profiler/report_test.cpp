#include "braze/profiler/report.h"

#include <gtest/gtest.h>

namespace braze {
namespace {

// Layers 9 to 11 of a matmul, and a norm that starts 90 us early.
Profile overlapping_profile() {
  Profile profile{
      .device = "a card", .method = "cupti", .unprofiled = {.median = 330}, .limits = {1e12, {1e13, 0, 1e14}}};
  Replay replay;
  for (int i = 0; i < 3; ++i) {
    const std::string layer = "/layer." + std::to_string(9 + i);
    replay.insert(replay.end(), {{2 * i, 111.0 * i, 111.0 * i + 100}, {2 * i + 1, 111.0 * i + 10, 111.0 * i + 110}});
    profile.launches.push_back(
        {.name = "matmul", .nodes = {"/shared", layer + "/MatMul"}, .cost = {100, 5e9, 1e7, Unit::kTensor}});
    profile.launches.push_back({.name = "layer_norm", .nodes = {layer + "/Norm"}, .cost = {10, 1e6, 8e6}});
  }
  profile.timeline = make_timeline({&replay, 1}, 6);
  group_launches(profile);
  return profile;
}

testing::AssertionResult holds(const std::string& text, std::string_view part) {
  return text.find(part) != std::string::npos ? testing::AssertionSuccess() : testing::AssertionFailure() << text;
}

TEST(Report, LayersFoldIntoKinds) {
  const Profile profile = overlapping_profile();
  ASSERT_EQ(profile.kinds.size(), 2);
  EXPECT_EQ(profile.kinds[0].launches, (std::vector{0, 2, 4}));
  EXPECT_EQ(profile.kinds[0].where, "/layer.*/MatMul");
  EXPECT_DOUBLE_EQ(profile.share_of(profile.kinds[1].cost), 30.0 / 330);
  EXPECT_DOUBLE_EQ(rates_of(profile.kinds[0].cost, profile.limits).of_flops.value(), 0.5);
  EXPECT_DOUBLE_EQ(rates_of(profile.kinds[1].cost, profile.limits).of_bandwidth.value(), 0.8);
  EXPECT_FALSE(rates_of({.microseconds = 1, .unit = Unit::kF64}, profile.limits).of_flops);
  EXPECT_FALSE(rates_of({}, profile.limits).bytes_per_second);
}

TEST(Report, TheTableShowsGapsAndOverlap) {
  const std::string text = profile_as_text(overlapping_profile());
  EXPECT_TRUE(holds(text, "332.0 us a run"));
  EXPECT_TRUE(holds(text, "6 launches 600.0 us + gaps 2.0 us - overlap 270.0 us"));
  EXPECT_TRUE(holds(text, "the total is +0.6% from that"));
}

TEST(Report, OverlappingSpansGetTracksOfTheirOwn) {
  const std::string trace = profile_as_trace(overlapping_profile());
  EXPECT_TRUE(holds(trace, R"("tid":1,"ts":100.0,"dur":10.0)"));
  EXPECT_TRUE(holds(trace, R"("tid":2,"ts":110.0,"dur":1.0)"));
  EXPECT_TRUE(holds(trace, R"("tid":3,"ts":111.0,"dur":100.0)"));
  EXPECT_TRUE(holds(trace, R"("tid":4,"ts":10.0,"dur":100.0)"));
  EXPECT_FALSE(holds(trace, R"("tid":5)"));
}

TEST(Report, AnyBytesBecomeUnicode) {
  EXPECT_EQ(as_unicode("a\n\u00e9\u6a21\U0001F600"), "a\n\u00e9\u6a21\U0001F600");
  EXPECT_EQ(as_unicode("\xff-\x80"), R"(\xff-\x80)");
  EXPECT_EQ(as_unicode("\xe6\xa8"), R"(\xe6\xa8)");                  // cut short
  EXPECT_EQ(as_unicode("\xc0\xbc"), R"(\xc0\xbc)");                  // '<', overlong
  EXPECT_EQ(as_unicode("\xed\xa0\x80"), R"(\xed\xa0\x80)");          // a surrogate
  EXPECT_EQ(as_unicode("\xf4\x90\x80\x80"), R"(\xf4\x90\x80\x80)");  // past the last
  EXPECT_EQ(as_unicode("\xc2\x9b"), R"(\xc2\x9b)");                  // starts a terminal's command
}

}  // namespace
}  // namespace braze
