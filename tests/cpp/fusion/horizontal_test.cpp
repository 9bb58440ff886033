#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <set>

#include "braze/fusion/fusion.h"

namespace braze {
namespace {

constexpr int64_t kSmall = 100;
constexpr int64_t kLarge = 1 << 22;

// Regions that each write one tensor, of the same number, and are named by it.
class Horizontal : public testing::Test {
 protected:
  int add(Dim bytes, const std::set<int>& operands = {}) {
    const auto id = static_cast<int>(fused_.storages.size());
    const TensorType type{DType::kU8, {bytes}};
    fused_.storages.push_back({type});
    BoundRegion bound{{.domain = {bytes}, .buffers = {{type, true}}, .body = {{Store{0}}}, .name = std::to_string(id)},
                      {id}};
    for (const int operand : operands) {
      bound.region.buffers.push_back({fused_.storages[operand].type});
      bound.storages.push_back(operand);
    }
    fused_.regions.push_back(std::move(bound));
    return id;
  }

  std::vector<std::vector<int>> launches(const SymbolValues& typical = {}) {
    result_ = fuse_horizontally({}, fused_, typical);
    std::vector<std::vector<int>> result;
    for (const auto& [region, storages] : result_.regions) {
      std::vector<int>& written = result.emplace_back();
      if (const auto* fusion = region.as<HorizontalFusion>()) {
        for (const BoundRegion& member : fusion->members) written.push_back(storages[member.storages[0]]);
      } else {
        written.push_back(storages[0]);
      }
    }
    return result;
  }

  bool has_refusal(std::string_view part) const { return to_text(result_).find(part) != std::string::npos; }
  void start_again() { fused_ = {}; }

  using Launches = std::vector<std::vector<int>>;

 private:
  FusedGraph fused_;
  FusedGraph result_;
};

TEST_F(Horizontal, ParallelChainsPairUp) {
  for (int chain = 0; chain < 2; ++chain) add(kSmall, {add(kSmall, {add(kSmall)})});
  EXPECT_EQ(launches(), (Launches{{0, 3}, {1, 4}, {2, 5}}));
}

// 0 could join 4, and 2 could join 1, but each launch would then need the other.
TEST_F(Horizontal, OfTwoMergesThatCloseACycleOneIsMade) {
  add(kSmall, {add(kSmall)});
  add(kSmall, {add(kLarge, {add(kSmall)})});
  EXPECT_EQ(launches(), (Launches{{0, 2}, {3}, {1, 4}}));
}

TEST_F(Horizontal, ADependenceThroughALargeRegionCounts) {
  add(kSmall, {add(kLarge, {add(kSmall)})});
  EXPECT_EQ(launches(), (Launches{{0}, {1}, {2}}));
  EXPECT_TRUE(has_refusal("2 of the model: it depends on the launch of 1 of the model"));
}

TEST_F(Horizontal, SmallnessGoesByTheTypicalShape) {
  add(Dim::symbol("n"));
  add(kSmall);
  EXPECT_EQ(launches({{"n", kSmall}}), (Launches{{0, 1}}));
  EXPECT_EQ(launches({{"n", kLarge}}), (Launches{{0}, {1}}));
}

// Fusing all the producers together would keep 100 MB alive where 1 MB is enough.
TEST_F(Horizontal, LifetimesGrowOnlySoFar) {
  int chain = add(kLarge);
  for (int i = 0; i < 100; ++i) chain = add(kLarge, {chain, add(1 << 20)});
  const Launches result = launches();
  EXPECT_EQ(std::ranges::max(result, {}, &std::vector<int>::size).size(), 17);
  EXPECT_TRUE(has_refusal("would hold too much memory"));
}

TEST_F(Horizontal, EveryRegionRunsOnceAndAfterItsOperands) {
  for (unsigned seed = 0; seed < 200; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    start_again();
    std::vector<std::set<int>> operands(40);
    for (int id = 0; id < std::ssize(operands); ++id) {
      for (auto count = id == 0 ? 0 : random() % 3; count > 0; --count)
        operands[id].insert(static_cast<int>(random() % id));
      add(random() % 4 == 0 ? kLarge : kSmall, operands[id]);
    }
    std::set<int> done;
    const Launches result = launches();
    for (const std::vector<int>& launch : result) {
      for (const int id : launch) EXPECT_TRUE(std::ranges::includes(done, operands[id]));
      for (const int id : launch) EXPECT_TRUE(done.insert(id).second);
    }
    EXPECT_EQ(done.size(), operands.size());
    EXPECT_LT(result.size(), operands.size());
  }
}

}  // namespace
}  // namespace braze
