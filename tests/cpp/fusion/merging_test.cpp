#include <gtest/gtest.h>

#include <algorithm>
#include <array>

#include "braze/fusion/fusion.h"
#include "braze/graph/builder.h"

namespace braze {
namespace {

constexpr int64_t kDepth = 32;
constexpr int64_t kColumns = 12;

class Merging : public testing::Test {
 protected:
  ValueId weight(const std::vector<int64_t>& shape) { return build.constant(Tensor(DType::kF16, shape)); }
  ValueId project(ValueId value) { return build.matmul(value, weight({kDepth, kColumns})); }
  ValueId multiply(ValueId left, ValueId right) { return build.apply(Function::kMul, {left, right}); }

  ValueId normalize(ValueId value) {
    const ValueId sum = build.reduce(Reduction::kSum, multiply(value, value), std::array{2}, true);
    return multiply(multiply(value, sum), weight({kDepth}));
  }

  ValueId columns(ValueId value, int64_t start, int64_t step) {
    return build.slice(value, 2, start, kColumns / 2, step);
  }
  ValueId gate(ValueId value) {
    return multiply(build.apply(Function::kTanh, {columns(value, 0, 2)}), columns(value, 1, 2));
  }

  // Returns how many regions are left.
  size_t merge(const std::vector<ValueId>& outputs, Dim few_rows = 0) {
    graph.outputs.clear();
    for (const ValueId output : outputs) build.output("y", output);
    paired = pair_columns(graph, fuse(graph));
    merged = add_prologues(graph, paired, few_rows);
    return merged.regions.size();
  }

  const Region& last() const { return merged.regions.back().region; }
  bool has_refusal(std::string_view part) const {
    return (to_text(paired) + to_text(merged)).find(part) != std::string::npos;
  }

  Graph graph;
  Builder build{graph};
  const Dim rows = Dim::symbol("batch") * Dim::symbol("tokens");
  const ValueId x = build.input("x", {DType::kF16, {Dim::symbol("batch"), Dim::symbol("tokens"), kDepth}});
  FusedGraph paired;
  FusedGraph merged;
};

TEST_F(Merging, EachOfAPairGetsItsOwnBiasAndStaysWide) {
  ASSERT_EQ(merge({gate(build.apply(Function::kAdd, {project(x), weight({kColumns})}))}), 1);
  const Region& region = last();
  EXPECT_EQ(region.name, "matmul+add+tanh+mul");
  EXPECT_EQ(region.domain, (Shape{1, rows, kColumns / 2}));
  EXPECT_EQ(region.columns(), kColumns);
  EXPECT_EQ(region.buffers.size(), 4);
  const Index at = identity_index(region.domain);
  std::vector<int> parts;
  for (const Instruction& step : region.body) {
    EXPECT_FALSE(step.applies(Function::kCast));
    if (!step.applies(Function::kAdd)) continue;
    parts.push_back(region.body[step.operands[0]].as<Accumulated>()->part);
    EXPECT_EQ(*region.body[step.operands[1]].expression(), 2 * at[2] + parts.back());
  }
  EXPECT_EQ(parts, (std::vector{0, 1}));
  EXPECT_EQ(*region.body.back().expression(), linearize(at, region.domain));
}

TEST_F(Merging, ACastBeforeTheGateStillRounds) {
  ASSERT_EQ(merge({gate(build.cast(project(x), DType::kBF16))}), 1);
  const auto rounds = [](const Instruction& step) { return step.applies(Function::kCast) && is_half(step.dtype); };
  EXPECT_EQ(std::ranges::count_if(last().body, rounds), 2);
}

TEST_F(Merging, APairRunsAfterAllThatItsGateReads) {
  const ValueId gated = gate(project(x));
  const ValueId sum = build.reduce(Reduction::kSum, x, std::array{2}, true);
  ASSERT_EQ(merge({multiply(gated, sum)}), 2);
  EXPECT_EQ(last().products_per_point(), 2);
}

TEST_F(Merging, HalvesAreNoPairs) {
  const ValueId product = project(x);
  EXPECT_EQ(merge({multiply(columns(product, 0, 1), columns(product, kColumns / 2, 1))}), 2);
  EXPECT_TRUE(has_refusal("other columns than pairs"));
}

TEST_F(Merging, AProductThatOthersNeedIsNotPaired) {
  const ValueId product = project(x);
  const ValueId gated = gate(product);
  EXPECT_EQ(merge({gated, product}), 2);
  EXPECT_TRUE(has_refusal("its result is an output"));
  EXPECT_EQ(merge({gated, gate(product)}), 3);
  EXPECT_TRUE(has_refusal("several launches read its result"));
}

TEST_F(Merging, ANormAndAGateShareTheMatmulsLaunch) {
  ASSERT_EQ(merge({gate(project(normalize(x)))}, rows), 1);
  const Region& region = last();
  ASSERT_NE(region.prologue(), nullptr);
  const Region& norm = *region.prologue();
  const auto left = static_cast<int>(region.buffers.size()) - 1;
  EXPECT_EQ(region.name, paired.regions[0].region.name + "+matmul+tanh+mul");
  EXPECT_EQ(std::ranges::count_if(region.buffers, &RegionBuffer::is_internal), 1);
  EXPECT_TRUE(region.buffers[left].is_internal);
  EXPECT_EQ(region.matmul().left.buffer, left);
  EXPECT_EQ(norm.body.back().as<Store>()->buffer, left);
  EXPECT_EQ(norm.buffers.size(), region.buffers.size());

  const SymbolValues shape{{"batch", 1}, {"tokens", 3}};
  EXPECT_EQ(region.bytes().evaluate(shape), 2 * (3 * kDepth + kDepth + kDepth * kColumns + 3 * kColumns / 2));
  EXPECT_EQ(region.flops(), paired.regions[0].region.flops() + paired.regions[1].region.flops());
}

TEST_F(Merging, APrologueNeedsFewRows) {
  EXPECT_EQ(merge({project(normalize(x))}, Dim::symbol("other")), 2);
  EXPECT_TRUE(has_refusal("it may have more than 8 rows"));
}

TEST_F(Merging, FixedRowsAreFewInAnyBucket) {
  EXPECT_EQ(merge({project(normalize(build.input("eight", {DType::kF16, {2, 4, kDepth}})))}), 1);
}

TEST_F(Merging, ANormThatAnotherMatmulReadsIsStoredByTheFirst) {
  const ValueId normal = normalize(x);
  ASSERT_EQ(merge({project(normal), project(normal)}, rows), 2);
  const auto& [first, storages] = merged.regions.front();
  ASSERT_NE(first.prologue(), nullptr);
  const int left = first.matmul().left.buffer;
  EXPECT_TRUE(first.buffers[left].is_written && !first.buffers[left].is_internal);
  EXPECT_EQ(merged.regions.back().storages[last().matmul().left.buffer], storages[left]);
}

TEST_F(Merging, ANormThatAnotherLaunchReadsFirstIsNoPrologue) {
  const ValueId normal = normalize(x);
  EXPECT_EQ(merge({build.scan(Reduction::kSum, normal, 2), project(normal)}, rows), 3);
  EXPECT_TRUE(has_refusal("another launch reads its result first"));
}

TEST_F(Merging, APointwiseRegionIsAPrologueOverTheMatmulsRows) {
  ASSERT_EQ(merge({project(multiply(x, weight({kDepth})))}, rows), 1);
  ASSERT_NE(last().prologue(), nullptr);
  EXPECT_EQ(last().prologue()->domain, (Shape{rows, kDepth}));
}

TEST_F(Merging, AGatherThatReportsNoFaultIsAPrologue) {
  const ValueId ids = build.input("ids", {DType::kI32, {4}});
  EXPECT_EQ(merge({project(build.take(weight({16, kDepth}), ids, 0, NegativeIndex::kNever))}), 1);
}

TEST_F(Merging, AGatherThatMayReportAFaultIsNoPrologue) {
  EXPECT_EQ(merge({project(build.take(weight({16, kDepth}), build.input("ids", {DType::kI32, {4}}), 0))}), 2);
  EXPECT_TRUE(has_refusal("it checks indices"));
}

TEST_F(Merging, ANormThatIsTheResidualIsNoPrologue) {
  const ValueId normal = normalize(x);
  EXPECT_EQ(merge({build.apply(Function::kAdd, {build.matmul(normal, weight({kDepth, kDepth})), normal})}, rows), 2);
  EXPECT_TRUE(has_refusal("reads its result too"));
}

TEST_F(Merging, ANormThatIsReadTransposedIsNoPrologue) {
  const ValueId normal = normalize(build.input("square", {DType::kF16, {1, kDepth, kDepth}}));
  EXPECT_EQ(merge({project(build.transpose(normal, std::array{0, 2, 1}))}, kDepth), 2);
  EXPECT_TRUE(has_refusal("its rows aren't those of the matmul"));
}

TEST_F(Merging, APrologueNeedsAWeight) {
  EXPECT_EQ(merge({build.matmul(normalize(x), build.input("w", {DType::kF16, {kDepth, kColumns}}))}, rows), 2);
  EXPECT_TRUE(has_refusal("isn't on a weight"));
}

}  // namespace
}  // namespace braze
