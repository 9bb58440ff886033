#include "braze/runtime/signature.h"

#include <gtest/gtest.h>

#include <cmath>

#include "support/fails_with.h"

namespace braze {
namespace {

EntryPoint sample_entry() {
  const SymbolInfo batch{"batch", {2, 2}, "--dim batch=2", "--dim batch=2"};
  const SymbolInfo seq{"seq", {1, 512}, "", "a position table"};
  const SymbolInfo past{"past"};
  return {.inputs = {{"ids", {DType::kI64, {batch.dim(), seq.dim()}}, {"batch", "seq"}},
                     {"mask", {DType::kF32, {seq.dim() + past.dim(), seq.dim()}}},
                     {"cache", {DType::kF16, {past.dim(), 4}}}},
          .symbols = {batch, seq, past},
          .checks = {{ShapeCheck::Relation::kAtMost, seq.dim() + past.dim(), 600, "node 'slice' needs it"}},
          .rows = batch.dim() * seq.dim(),
          .buckets = {{.max_rows = 16}, {}}};
}

testing::AssertionResult refuses(const std::vector<Extents>& inputs, std::initializer_list<std::string_view> parts) {
  return fails_with([&] { bind_symbols(sample_entry(), inputs); }, parts);
}

TEST(Signature, BindsSymbolsFromExtents) {
  EXPECT_EQ(bind_symbols(sample_entry(), std::vector<Extents>{{2, 7}, {10, 7}, {3, 4}}),
            (SymbolValues{{"batch", 2}, {"seq", 7}, {"past", 3}}));
}

TEST(Signature, NamesTheInputAndTheRuleThatItBreaks) {
  EXPECT_TRUE(refuses({{7}, {10, 7}, {3, 4}}, {"'ids'", "rank 1", "[2, seq]"}));
  EXPECT_TRUE(
      refuses({{2, 513}, {513, 513}, {0, 4}}, {"axis 1 of input 'ids' is 513", "at most 512", "position table"}));
  EXPECT_TRUE(refuses({{2, 0}, {0, 0}, {0, 4}}, {"'seq' must be at least 1"}));
  EXPECT_TRUE(refuses({{3, 7}, {10, 7}, {3, 4}}, {"axis 0 of input 'ids' is 3", "exactly 2", "--dim batch=2"}));
  EXPECT_TRUE(refuses({{2, 7}, {10, 8}, {3, 4}}, {"'mask' is 8", "'ids' is 7", "'seq'"}));
  EXPECT_TRUE(refuses({{2, 7}, {11, 7}, {3, 4}}, {"axis 0 of input 'mask' is 11, but must be 10"}));
  EXPECT_TRUE(refuses({{2, 7}, {10, 7}, {3, 5}}, {"axis 1 of input 'cache' is 5, but must be 4"}));
  EXPECT_TRUE(refuses({{2, 7}, {601, 7}, {594, 4}}, {"node 'slice' needs it", "601 and 600"}));
}

TEST(Signature, ChecksDimensionsGivenByName) {
  const auto bind = [](const SymbolValues& given) { return bind_symbols(sample_entry(), given); };
  EXPECT_EQ(bind({{"seq", 7}, {"past", 0}}).at("batch"), 2);
  EXPECT_TRUE(fails_with([&] { bind({{"seq", 7}}); }, {"'past' has no value"}));
  EXPECT_TRUE(fails_with([&] { bind({{"sec", 7}}); }, {"no dimension 'sec'", "'seq'"}));
  EXPECT_TRUE(fails_with([&] { bind({{"seq", 513}, {"past", 0}}); }, {"513", "at most 512"}));
}

TEST(Signature, MatchesNames) {
  const auto match = [](const std::vector<std::string_view>& names) {
    return match_names(sample_entry().inputs, names, "input");
  };
  EXPECT_EQ(match({"cache", "ids", "mask"}), (std::vector{1, 2, 0}));
  EXPECT_TRUE(fails_with([&] { match({"id"}); }, {"no input 'id'", "'ids', 'mask', 'cache'"}));
  EXPECT_TRUE(fails_with([&] { match({"ids", "cache"}); }, {"'mask' is missing"}));
  EXPECT_TRUE(fails_with([&] { match({"ids", "ids"}); }, {"twice"}));
}

TEST(Signature, PicksTheBucketByRows) {
  const EntryPoint entry = sample_entry();
  EXPECT_EQ(&bucket_for(entry, {{"seq", 8}}), &entry.buckets[0]);
  EXPECT_EQ(&bucket_for(entry, {{"seq", 9}}), &entry.buckets[1]);
}

TEST(Signature, ConvertsOnlyWhatConvertsExactly) {
  const auto convert = [](DType from, auto value, DType to) {
    const Tensor wide(std::is_integral_v<decltype(value)> ? DType::kI64 : DType::kF64, {}, &value, nullptr);
    return convert_input({"x", {to, {}}}, wide.cast(from)).double_at(0);
  };
  EXPECT_EQ(convert(DType::kI32, -5L, DType::kI64), -5);
  EXPECT_EQ(convert(DType::kF64, 0.5, DType::kBF16), 0.5);
  EXPECT_EQ(convert(DType::kF32, 1.0, DType::kBool), 1);
  EXPECT_TRUE(std::isnan(convert(DType::kF64, std::nan(""), DType::kF16)));
  EXPECT_TRUE(fails_with([&] { convert(DType::kF64, 0.1, DType::kF32); }, {"'x' is f64", "0.1", "Cast it to f32"}));
  EXPECT_THROW(convert(DType::kF32, 70000.0, DType::kF16), Error);
  EXPECT_THROW(convert(DType::kF64, std::nan(""), DType::kI64), Error);
  EXPECT_THROW(convert(DType::kF64, 0x1p63, DType::kI64), Error);
  EXPECT_THROW(convert(DType::kI64, (1L << 53) + 1, DType::kF64), Error);
  EXPECT_THROW(convert(DType::kI64, -1L, DType::kU64), Error);
  EXPECT_THROW(convert(DType::kI64, 2L, DType::kBool), Error);
}

}  // namespace
}  // namespace braze
