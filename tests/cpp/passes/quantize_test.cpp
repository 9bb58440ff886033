#include "braze/passes/quantize.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "braze/graph/builder.h"

namespace braze {
namespace {

// Counts its loads.
ConstantPtr weight_named(const std::string& name, int& loads) {
  const Extents extents{128, 128};
  const auto produce = [extents, &loads] {
    ++loads;
    Tensor values(DType::kF32, extents);
    for (int64_t i = 0; i < values.size(); ++i) values.mutable_data<float>()[i] = std::sin(static_cast<float>(i));
    return values;
  };
  return Constant::deferred(DType::kF32, extents, produce, name);
}

// A chain of products, each from a node with its weight's name.
Graph chain(int64_t rows, const std::vector<ConstantPtr>& weights) {
  Graph graph;
  Builder builder(graph);
  ValueId x = builder.input("x", {DType::kF32, {rows, 128}});
  for (const ConstantPtr& weight : weights) {
    builder.set_origins({static_cast<int32_t>(graph.sources.size())});
    graph.sources.push_back({weight->name(), "MatMul"});
    x = builder.matmul(x, builder.constant(weight));
  }
  builder.output("y", x);
  return graph;
}

std::vector<ConstantPtr> codes_in(const Graph& graph) {
  std::vector<ConstantPtr> codes;
  for (const Node& node : graph.nodes) {
    if (node.is<DequantizeOp>()) codes.push_back(graph[node.operands[0]].as<ConstantOp>()->data);
  }
  return codes;
}

TEST(Quantizer, GraphsThatShareAWeightShareItsCodesWhichStayARecipe) {
  int body_loads = 0;
  int head_loads = 0;
  const std::vector weights{weight_named("body", body_loads), weight_named("head", head_loads)};
  Quantizer quantizer(kQuantizeModes[0], 1);
  quantizer.leave([](const SourceNode& node) { return node.name == "head"; }, "the output head");
  const Graph prefill = quantizer.run(chain(64, weights), std::nullopt);
  const Graph decode = quantizer.run(chain(1, weights), std::nullopt);
  verify(decode);

  EXPECT_EQ(codes_in(prefill).size(), 1U);
  EXPECT_EQ(codes_in(prefill), codes_in(decode));
  EXPECT_EQ(body_loads, 1);
  EXPECT_EQ(head_loads, 0);
  EXPECT_EQ(quantizer.report().quantized.size(), 1U);
  const std::vector<UnquantizedLayer> left_alone{{"head", "head", "the output head"}};
  EXPECT_EQ(quantizer.report().left_alone, left_alone);
}

TEST(Quantizer, TheResultDoesNotDependOnTheThreads) {
  int loads = 0;
  const FloatMatrix matrix{weight_named("w", loads), 128, 128, 0, 1, 128};
  const QuantizedMatrix one = quantize_matrix(matrix, kQuantizeModes[1], DType::kF16, 1);
  const QuantizedMatrix many = quantize_matrix(matrix, kQuantizeModes[1], DType::kF16, 4);
  EXPECT_EQ(one.error, many.error);
  EXPECT_TRUE(std::ranges::equal(one.codes->load().bytes(), many.codes->load().bytes()));
}

}  // namespace
}  // namespace braze
