#include <gtest/gtest.h>

#include "braze/shape/dim.h"
#include "support/fails_with.h"

namespace braze {
namespace {

Dim symbol(int number, Bounds bounds = {0, kMaxExtent}) { return Dim::symbol(fmt::format("s{}", number), bounds); }

testing::AssertionResult grows_past(std::string_view limit, Dim (*step)(Dim, int)) {
  const auto grow = [&] {
    Dim dim = symbol(0);
    for (int i = 1; i < 300; ++i) dim = step(dim, i);
  };
  return fails_with(grow, {limit});
}

TEST(DimLimits, StopEachWayOfGrowing) {
  EXPECT_TRUE(grows_past("1024 terms", [](Dim dim, int i) { return dim * (symbol(i) + 1); }));
  EXPECT_TRUE(grows_past("128 factors", [](Dim dim, int) { return dim * dim; }));
  EXPECT_TRUE(grows_past("65536 operands", [](Dim dim, int i) { return floor_div(dim, dim + symbol(i, {-9, 9})); }));
  EXPECT_TRUE(grows_past("256 levels", [](Dim dim, int i) { return floor_div(dim, symbol(i, {-9, 9})); }));
}

TEST(DimLimits, TheProverGivesUpOnALongProduct) {
  Dim product = 1;
  for (int i = 0; i < 40; ++i) product = product * symbol(i, {1, 2});
  EXPECT_FALSE(provably_le(product, symbol(40)));
}

TEST(DimLimits, TheLowestCoefficientOverflowsNothing) {
  const Dim divisor = symbol(0, {-1, 0}) * INT64_MIN;
  EXPECT_EQ(floor_div(symbol(1) * 6, divisor).evaluate({{"s0", 0}, {"s1", 0}}), 0);
}

}  // namespace
}  // namespace braze
