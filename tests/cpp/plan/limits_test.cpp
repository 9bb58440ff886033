#include <gtest/gtest.h>

#include "braze/plan/serialize.h"
#include "braze/plan/validate.h"
#include "support/fails_with.h"

namespace braze {
namespace {

TEST(PlanLimits, NestingCountsBracketsOutsideStrings) {
  const std::string brackets(65, '[');
  EXPECT_TRUE(fails_with([&] { deserialize(brackets, ""); }, {"nests more than 64 deep"}));
  const std::string target = "\\\"" + brackets;
  EXPECT_EQ(deserialize(serialize({.target = target}).metadata, "").target, target);
}

TEST(PlanLimits, AnExpressionCannotDoubleWithEachRow) {
  std::string rows = R"(["symbol", "n", {"min": 0, "max": 9}])";
  for (int row = 0; row < 60; ++row) rows += fmt::format(R"(, ["+", 0, [[[{0}], [{0}]]]])", row);
  EXPECT_TRUE(fails_with([&] { deserialize(R"({"plan": {}, "dims": [)" + rows + "]}", ""); }, {"128 factors"}));
}

TEST(PlanLimits, AStateCannotOverflow) {
  const Plan plan{.target = "cpu", .states = {{.name = "cache", .type = {DType::kF16, {INT64_MAX / 2, 4}}}}};
  EXPECT_NE(find_flaw(plan).value_or("").find("2^48 elements"), std::string::npos);
}

}  // namespace
}  // namespace braze
