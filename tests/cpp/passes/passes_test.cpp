#include "braze/passes/passes.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <numeric>

#include "braze/graph/builder.h"
#include "braze/graph/composite.h"
#include "braze/passes/rewrite.h"
#include "braze/support/text.h"

namespace braze {
namespace {

using enum Function;

// What the graph computes, in order: all but its inputs, constants and views.
std::string steps_of(const Graph& graph) {
  verify(graph);
  std::vector<std::string> names;
  for (const Node& node : graph.nodes) {
    if (!node.is<InputOp>() && !node.is<ConstantOp>() && !node.is<ViewOp>()) names.push_back(op_name(node.op));
  }
  return join(names, " ");
}

const Node& result_of(const Graph& graph, size_t output = 0) {
  return graph[base_of(graph, graph.outputs[output].value)];
}

class Passes : public testing::Test {
 protected:
  ValueId input(Shape shape, DType dtype = DType::kF32) { return builder.input("x", {dtype, std::move(shape)}); }
  ValueId number(double value) { return builder.scalar(DType::kF32, value); }
  // 0, 1, 2, ...
  ValueId weight(const Extents& extents) {
    std::vector<double> values(element_count(extents));
    std::iota(values.begin(), values.end(), 0);
    return builder.constant(Tensor::from_doubles(DType::kF32, extents, values));
  }
  ValueId apply(Function function, auto... operands) { return builder.apply(function, {operands...}); }
  ValueId transposed(ValueId matrix) { return builder.transpose(matrix, std::array{1, 0}); }
  ValueId row_mean(ValueId value) { return mean(builder, value, std::array{1}, true); }
  const Graph& giving(auto... values) {
    (builder.output("y", values), ...);
    return graph;
  }

 public:
  Graph graph;
  Builder builder{graph};
  Dim n = Dim::symbol("n");
};

TEST_F(Passes, WhatARewriteFindsUnsupportedStaysSo) {
  const auto refuse = [](Builder&, ValueId, ValueId) -> ValueId { unsupported("it is over a limit"); };
  EXPECT_THROW(rewrite(giving(input({2})), refuse), UnsupportedError);
}

TEST_F(Passes, RemoveDeadNodesKeepsUnusedInputs) {
  apply(kTanh, input({2}));
  const Graph result = remove_dead_nodes(giving(apply(kNeg, input({3}))));
  EXPECT_EQ(steps_of(result), "neg");
  EXPECT_EQ(result.size(), 3);
}

TEST_F(Passes, MergeCommonNodesComparesConstantsByValueAndKeepsBothOrigins) {
  const ValueId x = input({n});
  const auto scaled = [&](int source, double factor) {
    builder.set_origins({source});
    return apply(kMul, x, number(factor));
  };
  const Graph result = merge_common_nodes(giving(scaled(0, 2), scaled(1, 2), scaled(2, 3)));
  EXPECT_EQ(steps_of(result), "mul mul");
  EXPECT_EQ(result.outputs[0].value, result.outputs[1].value);
  EXPECT_EQ(result_of(result).origins, (Origins{0, 1}));
}

TEST_F(Passes, LowerScattersLeavesAGatherOfTheDataAndTheUpdates) {
  const Graph result = lower_scatters(giving(builder.scatter(input({5, 2}), input({3}, DType::kI64), input({3, 2}))));
  EXPECT_EQ(steps_of(result), "iota iota scatter concat gather");
}

TEST_F(Passes, FoldIndicesMakesArithmeticAnIotaButLeavesComparisons) {
  const ValueId range = builder.iota(DType::kI64, {n}, Dim::index(0, n));
  const ValueId three = builder.scalar(DType::kI64, 3);
  const Graph result = fold_indices(giving(apply(kAdd, apply(kMul, range, three), range), apply(kLess, range, three)));
  EXPECT_EQ(result_of(result).op, Op(IotaOp{4 * Dim::index(0, n)}));
  EXPECT_TRUE(result_of(result, 1).applies(kLess));
}

TEST_F(Passes, FoldConstantsComputesWhatNeedsNoInput) {
  const Graph result = fold_constants(giving(apply(kMul, transposed(weight({2, 3})), number(10))));
  ASSERT_EQ(steps_of(result), "");
  EXPECT_EQ(result_of(result).as<ConstantOp>()->data->load().double_at(1), 30);
}

TEST_F(Passes, FoldConstantsLeavesAnOuterProduct) {
  EXPECT_EQ(steps_of(fold_constants(giving(apply(kMul, weight({100, 1}), weight({100}))))), "mul");
}

TEST_F(Passes, SimplifyAppliesIdentities) {
  const ValueId same = apply(kMul, apply(kAdd, input({n}), number(0)), number(1));
  EXPECT_EQ(steps_of(simplify(giving(apply(kDiv, number(1), apply(kSqrt, apply(kPow, same, number(2))))))),
            "mul rsqrt");
}

TEST_F(Passes, SimplifyComputesBeforeABroadcast) {
  const Graph result = simplify(giving(apply(kExp, builder.broadcast(input({4}), {n, 4}))));
  EXPECT_EQ(result_of(result).type.shape, (Shape{1, 4}));
}

TEST_F(Passes, SimplifyReadsNothingFromAnAxisThatMayBeEmpty) {
  const Dim rows = Dim::symbol("rows");
  const Graph result = simplify(giving(apply(kTanh, builder.slice(input({rows, 4}), 0, 0, min(rows, 1)))));
  EXPECT_EQ(result_of(result).type.shape, (Shape{min(rows, 1), 4}));
}

TEST_F(Passes, SimplifyKeepsADivisionThatDecidesAnInteger) {
  const ValueId free = apply(kDiv, input({n}), number(49));
  const ValueId exact = builder.cast(apply(kDiv, input({n}), number(49)), DType::kI64);
  EXPECT_EQ(steps_of(simplify(giving(free, exact))), "mul div cast");
}

TEST_F(Passes, LayersThatShareAMaskAreNotChargedWithEachOther) {
  graph.sources = {{"first", "Attention"}, {"second", "Attention"}};
  const ValueId mask = input({n});
  ValueId x = input({n, 8});
  for (const int layer : {0, 1}) {
    builder.set_origins({layer});
    const ValueId scores = apply(kAdd, builder.matmul(x, transposed(x)), mask);
    x = builder.matmul(softmax(builder, scores, 1), x);
  }
  const Graph result = merge_common_nodes(recognize_attention(canonical(giving(x))));
  ASSERT_EQ(steps_of(result), "attention attention");
  EXPECT_EQ(result_of(result).origins, Origins{1});
  EXPECT_EQ(result[result_of(result).operands.back()].origins, Origins{});
}

TEST_F(Passes, RecognizeAttentionTakesTheScaleAndTheMask) {
  const ValueId product = builder.matmul(input({n, 8}), transposed(input({n, 8})));
  const ValueId scores = apply(kAdd, apply(kMul, product, number(0.25)), input({n}));
  const Graph result =
      recognize_attention(canonical(giving(builder.matmul(softmax(builder, scores, 1), input({n, 4})))));
  ASSERT_EQ(steps_of(result), "attention");
  EXPECT_EQ(result_of(result).as<AttentionOp>()->score.size(), 2);
}

TEST_F(Passes, RecognizeAttentionTakesAMaskedSoftmaxOfAnyFloat) {
  for (const DType dtype : {DType::kF16, DType::kBF16, DType::kF32, DType::kF64}) {
    const ValueId product = builder.matmul(input({n, 8}, dtype), transposed(input({n, 8}, dtype)));
    const ValueId scores = apply(kAdd, product, input({n}, dtype));
    giving(builder.matmul(masked_softmax(builder, scores, 1), input({n, 4}, dtype)));
  }
  const Graph result = recognize_attention(canonical(graph));
  ASSERT_EQ(steps_of(result), "attention attention attention attention");
  for (size_t i = 0; i < 4; ++i) EXPECT_EQ(result_of(result, i).as<AttentionOp>()->zeroed_rows, ZeroedRows::kMasked);
}

TEST_F(Passes, RecognizeAttentionNeedsASoftmaxOverTheKeys) {
  const ValueId product = builder.matmul(input({n, 8}), transposed(input({n, 8})));
  const Graph result =
      recognize_attention(canonical(giving(builder.matmul(softmax(builder, product, 0), input({n, 4})))));
  EXPECT_TRUE(result_of(result).is<MatMulOp>());
}

TEST_F(Passes, RecognizeRowIdiomsFindsNormsThatAreSpelledOut) {
  const auto normalized = [&](ValueId value) {
    return apply(kDiv, value, apply(kSqrt, apply(kAdd, row_mean(apply(kPow, value, number(2))), number(1e-5))));
  };
  const ValueId x = input({n, 8});
  const Graph result = recognize_row_idioms(
      canonical(giving(normalized(x), normalized(apply(kSub, x, row_mean(x))), softmax(builder, x, 1))));
  verify(result);
  EXPECT_EQ(result_of(result, 0).idiom, Idiom::kRmsNorm);
  EXPECT_EQ(result_of(result, 1).idiom, Idiom::kLayerNorm);
  EXPECT_EQ(result_of(result, 2).idiom, Idiom::kSoftmax);
}

TEST_F(Passes, LowerPrecisionNarrowsAMatmulAndKeepsThePorts) {
  const ValueId hidden = builder.matmul(input({n, 4}), weight({4, 4}));
  const Graph result = lower_precision(giving(builder.matmul(hidden, weight({4, 4}))), {DType::kF16});
  // The last product's sums are f32 already, so they are stored with no rounding to f16 on the way.
  ASSERT_EQ(steps_of(result), "cast matmul matmul");
  EXPECT_EQ(result_of(result).type.dtype, DType::kF32);
  for (const ValueId operand : result_of(result).operands) EXPECT_EQ(result[operand].type.dtype, DType::kF16);
}

TEST_F(Passes, LowerPrecisionLeavesNamedNodes) {
  graph.sources = {{"wide", "MatMul"}};
  builder.set_origins({0});
  const PrecisionOptions options{DType::kF16, [](const SourceNode& node) { return node.name == "wide"; }};
  EXPECT_EQ(steps_of(lower_precision(giving(builder.matmul(input({n, 4}), weight({4, 4}))), options)), "matmul");
}

TEST_F(Passes, MergeSiblingMatmulsMakesOneProductAndOneBias) {
  const ValueId x = input({n, 4});
  const ValueId biased = apply(kAdd, builder.matmul(x, weight({4, 3})), weight({3}));
  const Graph result = fold_constants(merge_sibling_matmuls(giving(biased, builder.matmul(x, weight({4, 5})))));
  EXPECT_EQ(steps_of(result), "matmul add");
  EXPECT_EQ(&result_of(result, 0), &result_of(result, 1));
  EXPECT_EQ(result_of(result).type.shape, (Shape{n, 8}));
}

TEST_F(Passes, MergeSiblingMatmulsLeavesTheBiasOfAProductThatIsAnOutput) {
  const ValueId x = input({n, 4});
  const ValueId product = builder.matmul(x, weight({4, 3}));
  const Graph result = fold_constants(
      merge_sibling_matmuls(giving(product, apply(kAdd, product, weight({3})), builder.matmul(x, weight({4, 5})))));
  EXPECT_TRUE(result_of(result, 0).is<MatMulOp>());
  EXPECT_EQ(result_of(result, 1).type.shape, (Shape{n, 3}));
}

TEST_F(Passes, LayOutWeightsMakesTheDepthContiguous) {
  const Graph result = lay_out_weights(giving(builder.matmul(input({n, 2}), weight({2, 3}))));
  ASSERT_EQ(steps_of(result), "matmul");
  const Tensor stored = result[base_of(result, result_of(result).operands[1])].as<ConstantOp>()->data->load();
  EXPECT_EQ(stored.extents(), (Extents{3, 2}));
  EXPECT_EQ(stored.double_at(1), 3);
}

}  // namespace
}  // namespace braze
