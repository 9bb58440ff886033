#include <gtest/gtest.h>

#include <array>
#include <numeric>

#include "braze/graph/builder.h"
#include "braze/shape/intricacy.h"
#include "support/fails_with.h"

namespace braze {
namespace {

using enum Function;

// A graph with a node of nearly every kind.
class SmallGraph : public testing::Test {
 protected:
  SmallGraph() {
    graph.symbols = {{"n", {1, 8}}};
    graph.sources = {{"first", "Op"}};
    x = builder.input("x", {DType::kF32, {graph.symbols[0].dim(), 4}});
    ids = builder.input("ids", {DType::kI64, {2}});
    builder.set_origins({0});
    view = builder.transpose(x, std::array{1, 0});
    builder.set_origins({});
    matmul = builder.matmul(x, view);
    sum = builder.reduce(Reduction::kSum, matmul, std::array{1}, false);
    concat = builder.concat(
        std::array{sum, builder.constant(Tensor::from_doubles(DType::kF32, {2}, std::array{0.5, 2.0}))}, 0);
    gather = builder.take(concat, ids, 0);
    tanh = builder.apply(kTanh, {gather});
    builder.output("y", tanh);
  }

  // Whether the verifier names `rule` once `damage` is done to a node of a copy.
  testing::AssertionResult breaks(ValueId value, std::string_view rule, const auto& damage) const {
    Graph copy = graph;
    damage(copy.nodes[value]);
    return fails_with([&] { verify(copy); }, {fmt::format("%{} ", value), rule});
  }

 public:
  Graph graph;
  Builder builder{graph};
  ValueId x, ids, view, matmul, sum, concat, gather, tanh;
};

TEST_F(SmallGraph, PrintsALineForEachNode) {
  builder.require_at_most(graph.symbols[0].dim(), 5, "has a limit");
  EXPECT_EQ(to_text(graph), R"(symbol n in 1..8
check n <= 5  # the model has a limit
%0: f32[n, 4] = input 'x'
%1: i64[2] = input 'ids'
%2: f32[4, n] = view(%0) at [i1, i0]  # first
%3: f32[4, n] = view(%0) at [i1, i0]  # first
%4: f32[n, n] = matmul(%0, %3)
%5: f32[n] = reduce_sum(%4)
%6: f32[2] = constant {0.5, 2}
%7: f32[n + 2] = concat(%5, %6) axis 0
%8: f32[2] = gather(%7, %1) axes [0] at [0]
%9: f32[2] = tanh(%8)
output 'y' = %9
)");
}

TEST_F(SmallGraph, TheVerifierPassesWhatTheBuilderMakes) { EXPECT_NO_THROW(verify(graph)); }

TEST_F(SmallGraph, TheVerifierNamesTheNodeAndTheRule) {
  EXPECT_TRUE(breaks(tanh, "operands come first", [&](Node& node) { node.operands = {tanh}; }));
  EXPECT_TRUE(breaks(tanh, "its op's operands", [&](Node& node) { node.operands.push_back(gather); }));
  EXPECT_TRUE(breaks(tanh, "the result's shape", [&](Node& node) { node.operands = {sum}; }));
  EXPECT_TRUE(breaks(tanh, "its type follows", [](Node& node) { node.type.dtype = DType::kI32; }));
  EXPECT_TRUE(breaks(tanh, "origins are sorted", [](Node& node) { node.origins = {1, 0}; }));
  EXPECT_TRUE(breaks(x, "the graph lists it", [](Node& node) { node.op = InputOp{1}; }));
  EXPECT_TRUE(breaks(view, "an entry for each axis", [](Node& node) { node.op = ViewOp{{0}}; }));
  EXPECT_TRUE(breaks(view, "over the result's indices", [](Node& node) { node.op = ViewOp{{0, Dim::index(0, 9)}}; }));
  EXPECT_TRUE(breaks(matmul, "M, N and K agree", [&](Node& node) { node.operands = {x, x}; }));
  EXPECT_TRUE(breaks(sum, "drops the last axis", [&](Node& node) { node.operands = {view}; }));
  EXPECT_TRUE(breaks(concat, "the parts add up", [](Node& node) { node.operands.pop_back(); }));
  EXPECT_TRUE(breaks(gather, "indices are integers", [&](Node& node) { node.operands[1] = concat - 1; }));
}

TEST_F(SmallGraph, ViewsCompose) {
  EXPECT_EQ(builder.transpose(view, std::array{1, 0}), x);
  EXPECT_EQ(builder.slice(concat, 0, 0, graph.symbols[0].dim()), sum);
}

TEST_F(SmallGraph, AWideConcatIsATreeThatViewsSeeThrough) {
  std::vector<ValueId> parts;
  for (int i = 0; i < 5000; ++i) parts.push_back(builder.apply(kNeg, {tanh}));
  const ValueId whole = builder.concat(parts, 0);
  EXPECT_EQ(builder.shape(whole), Shape{10000});
  for (const Node& node : graph.nodes) EXPECT_LE(node.operands.size(), 64);
  for (const int64_t i : {0, 63, 64, 4095, 4096, 4999}) EXPECT_EQ(builder.slice(whole, 0, 2 * i, 2), parts[i]);
  verify(graph);
}

TEST_F(SmallGraph, ShufflesNeverComposeIntoAnIntricateMap) {
  for (ValueId value : {builder.input("z", {DType::kI64, {30}}), builder.iota(DType::kI64, {30}, Dim::index(0, 30))}) {
    for (int i = 0; i < 40; ++i)
      value = builder.reshape(builder.transpose(builder.reshape(value, {2, 3, 5}), std::array{2, 1, 0}), {30});
  }
  for (const Node& node : graph.nodes) {
    EXPECT_FALSE(node.is<ViewOp>() && is_intricate(node.as<ViewOp>()->map));
    EXPECT_FALSE(node.is<IotaOp>() && is_intricate(node.as<IotaOp>()->value));
  }
}

TEST(Origins, MergeInOrderAndKeepBothEndsOfALongList) {
  EXPECT_EQ(merge_origins({1, 5}, {2, 5}), (Origins{1, 2, 5}));
  Origins many(1000);
  std::iota(many.begin(), many.end(), 0);
  const Origins merged = merge_origins(many, {2000});
  EXPECT_EQ(merged.size(), 256);
  EXPECT_EQ(merged.front(), 0);
  EXPECT_EQ(merged.back(), 2000);
}

}  // namespace
}  // namespace braze
