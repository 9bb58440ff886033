// What the whole pipeline makes of quantized weights and of gated activations.
#include <gtest/gtest.h>

#include <algorithm>
#include <array>

#include "braze/graph/builder.h"
#include "braze/passes/passes.h"
#include "braze/support/arithmetic.h"
#include "passes/unpack_codes.h"
#include "support/fails_with.h"

namespace braze {
namespace {

using enum Function;

constexpr int64_t kDepth = 96;

class Weights : public testing::Test {
 protected:
  // Each code of channel c is first + c, and each scale is `scale`.
  ValueId quantized(int64_t channels, int64_t first = 0, int64_t group = 32, double scale = 0.5,
                    DType dtype = DType::kF32) {
    Tensor codes(DType::kU8, {channels, kDepth});
    for (int64_t i = 0; i < codes.size(); ++i)
      codes.mutable_data<uint8_t>()[i] = static_cast<uint8_t>(first + i / kDepth);
    const ValueId scales =
        builder.constant(Constant::from_tensor(Tensor::from_doubles(dtype, {}, {&scale, 1}), "scales"));
    return builder.dequantize({.bits = 8, .group = group}, dtype,
                              {builder.constant(Constant::from_tensor(codes, "codes")),
                               builder.broadcast(scales, {channels, ceil_divide(kDepth, group)})});
  }
  // Each element of row r is r.
  ValueId counting(const Shape& shape) { return builder.iota(DType::kF32, shape, Dim::index(0, shape[0])); }
  ValueId times(ValueId weight) { return builder.matmul(x, builder.transpose(weight, std::array{1, 0})); }
  ValueId silu_gate(ValueId gate, ValueId up) {
    return builder.apply(kMul, {builder.apply(kMul, {gate, builder.apply(kSigmoid, {gate})}), up});
  }

  void compile(const std::vector<ValueId>& outputs, std::optional<DType> precision = {}) {
    graph.outputs.clear();
    notes.clear();
    for (const ValueId output : outputs) builder.output("y", output);
    result = run_passes(graph, {precision}, {},
                        [&](auto weight, auto why) { notes.push_back(fmt::format("{}: {}", weight, why)); });
  }
  template <class Kind>
  std::vector<Node> all() const {
    std::vector<Node> nodes;
    std::ranges::copy_if(result.nodes, std::back_inserter(nodes), &Node::is<Kind>);
    return nodes;
  }
  Tensor operand(const Node& node, size_t position) const {
    return result[base_of(result, node.operands[position])].as<ConstantOp>()->data->load();
  }
  static std::vector<int64_t> first_column(const Tensor& values) {
    const int64_t rows = values.extents()[0];
    std::vector<int64_t> column;
    for (int64_t row = 0; row < rows; ++row) column.push_back(values.integer_at(row * values.size() / rows));
    return column;
  }
  // One code of each channel of the only packed weight.
  std::vector<int64_t> packed_channels() const {
    const std::vector<Node> weights = all<DequantizeOp>();
    if (weights.size() != 1 || !weights[0].as<DequantizeOp>()->is_packed) return {};
    return first_column(unpack_codes(operand(weights[0], 0), 8, weights[0].type.shape[0].value(), kDepth));
  }

  using Numbers = std::vector<int64_t>;

 public:
  Graph graph;
  Builder builder{graph};
  ValueId x = builder.input("x", {DType::kF32, {Dim::symbol("batch"), Dim::symbol("seq"), kDepth}});
  Graph result;
  std::vector<std::string> notes;
};

TEST_F(Weights, StayEncodedThroughACastAndASliceOfChannels) {
  compile({times(builder.slice(builder.cast(quantized(6, 0, 48, 0.5, DType::kF16), DType::kF32), 0, 1, 3, 2))});
  ASSERT_EQ(packed_channels(), (Numbers{1, 3, 5}));
  const Node weight = all<DequantizeOp>()[0];
  EXPECT_EQ(weight.type.dtype, DType::kF32);
  EXPECT_EQ(weight.as<DequantizeOp>()->format.group, 16);
  EXPECT_EQ(operand(weight, 1).dtype(), DType::kF16);
  EXPECT_TRUE(notes.empty());
}

TEST_F(Weights, TakeThePrecisionOfTheirMatmul) {
  compile({times(quantized(4))}, DType::kBF16);
  const Node weight = all<DequantizeOp>().at(0);
  EXPECT_EQ(weight.type.dtype, DType::kBF16);
  EXPECT_EQ(operand(weight, 1).dtype(), DType::kBF16);
  EXPECT_EQ(operand(weight, 1).double_at(0), 0.5);
}

TEST_F(Weights, AreRefusedIfF16CannotHoldTheirScales) {
  for (const auto& [scale, flaw] : {std::pair(1000.0, "'scales' is 1000, which is too large"),
                                    std::pair(1e-8, "'scales' is 1e-08, which is too small")}) {
    const ValueId product = times(quantized(4, 0, 32, scale));
    EXPECT_NO_THROW(compile({product}, DType::kBF16));
    EXPECT_TRUE(fails_with([&] { compile({product}, DType::kF16); }, {flaw}));
  }
}

TEST_F(Weights, BecomeFloatsOnlyForTheReadersThatNeedThem) {
  const ValueId tied = quantized(4, 130);
  compile({times(tied), builder.take(tied, builder.input("ids", {DType::kI64, {3}}), 0)});
  EXPECT_EQ(packed_channels(), (Numbers{130, 131, 132, 133}));
  EXPECT_EQ(operand(all<GatherOp>().at(0), 0).double_at(kDepth), (131 - 128) * 0.5);
  ASSERT_EQ(notes.size(), 1);
  EXPECT_TRUE(notes[0].starts_with("codes: "));
}

TEST_F(Weights, SayWhyTheyBecomeFloats) {
  const std::vector<std::pair<ValueId, std::string>> cases{{times(quantized(4, 0, 24)), "groups of 24"},
                                                           {builder.matmul(x, quantized(kDepth)), "sums over"},
                                                           {quantized(4), "an output"}};
  for (const auto& [output, why] : cases) {
    compile({output});
    EXPECT_TRUE(all<DequantizeOp>().empty());
    ASSERT_EQ(notes.size(), 1);
    EXPECT_NE(notes[0].find(why), std::string::npos) << notes[0];
  }
}

TEST_F(Weights, BecomeFloatsIfTheShapePicksTheirChannels) {
  const ValueId picked = builder.slice(quantized(6, 0, 32, 0.5, DType::kF16), 0, Dim::symbol("first", {0, 3}), 3);
  compile({times(builder.cast(picked, DType::kF32))});
  EXPECT_TRUE(all<DequantizeOp>().empty());
  EXPECT_EQ(notes, std::vector<std::string>{"codes: its matmul reads no fixed part of it"});
}

TEST_F(Weights, MergeWithSiblingsOfTheirFormatAlone) {
  const ValueId q = times(quantized(2, 10));
  const ValueId k = times(quantized(2, 20));
  compile({q, k});
  EXPECT_EQ(packed_channels(), (Numbers{10, 11, 20, 21}));
  compile({q, k, times(quantized(2, 30, 16)), times(counting({2, kDepth}))});
  EXPECT_EQ(all<MatMulOp>().size(), 3);
}

TEST_F(Weights, OfAGateAndItsPartnerTakeTurns) {
  const ValueId gate = times(quantized(3, 10));  // first, whatever order arguments are evaluated in
  compile({silu_gate(gate, times(quantized(3, 20)))});
  EXPECT_EQ(packed_channels(), (Numbers{10, 20, 11, 21, 12, 22}));
}

TEST_F(Weights, OfOneSplitProductTakeTurnsWithTheirBias) {
  const auto stored = [&](const Shape& shape) { return builder.constant(*builder.known_tensor(counting(shape))); };
  const ValueId both = builder.apply(kAdd, {times(stored({6, kDepth})), stored({6})});
  compile({silu_gate(builder.slice(both, 2, 0, 3), builder.slice(both, 2, 3, 3))});
  EXPECT_EQ(first_column(operand(all<MatMulOp>().at(0), 1)), (Numbers{0, 3, 1, 4, 2, 5}));
  EXPECT_EQ(first_column(operand(all<ElementwiseOp>().at(0), 1)), (Numbers{0, 3, 1, 4, 2, 5}));
}

TEST_F(Weights, KeepTheirOrderIfAHalfIsNeededByItself) {
  const ValueId gate = times(quantized(3, 10));
  const ValueId gated = silu_gate(gate, times(quantized(3, 20)));
  for (const ValueId other : {gate, builder.apply(kTanh, {gate})}) {
    compile({gated, other});
    EXPECT_EQ(packed_channels(), (Numbers{10, 11, 12, 20, 21, 22}));
  }
}

TEST_F(Weights, ThatLayersShareAreStoredOnce) {
  const ValueId gate = quantized(kDepth, 0);
  const ValueId up = quantized(kDepth, 100);
  for (int layer = 0; layer < 2; ++layer) {
    const ValueId first = times(gate);
    x = silu_gate(first, times(up));
  }
  compile({x}, DType::kF16);
  EXPECT_EQ(all<MatMulOp>().size(), 2);
  EXPECT_EQ(all<DequantizeOp>().size(), 1);
}

}  // namespace
}  // namespace braze
