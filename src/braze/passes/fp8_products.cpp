// W8A8: both operands of a matmul are E4M3, and their scales come after the product.
#include <array>
#include <memory>

#include "braze/graph/composite.h"
#include "braze/graph/evaluate.h"
#include "braze/passes/passes.h"
#include "braze/passes/rewrite.h"

namespace braze {
namespace {

using enum Function;

// A scale that varies along K can't wait for the sum, and an expert's depends on the row.
bool takes_fp8_rows(const Graph& graph, const Node& node) {
  constexpr int64_t kLineAlignment = 16;
  if (!node.is<MatMulOp>() || node.is_grouped()) return false;
  const Node& weight = graph[base_of(graph, node.operands[1])];
  const auto* op = weight.as<DequantizeOp>();
  return op != nullptr && op->format.is_float && op->format.bits == 8 &&
         op->format.group >= weight.type.shape[1].value() && exact_div(weight.type.shape[1], kLineAlignment);
}

ConstantPtr as_e4m3(const ConstantPtr& codes) {
  const auto produce = [codes] {
    const auto bytes = std::make_shared<const Tensor>(codes->load());
    return Tensor(DType::kE4M3, bytes->extents(), bytes->data(), bytes);
  };
  return Constant::deferred(DType::kE4M3, codes->extents(), produce, codes->name());
}

ValueId scaled_product(Builder& b, Node matmul) {
  const Node weight = b.graph()[base_of(b.graph(), matmul.operands[1])];
  const ValueId codes = b.constant(as_e4m3(defer_value(b.graph(), weight.operands[0])));
  const ValueId scales = b.cast(b.reshape(weight.operands[1], {weight.type.shape[0]}), DType::kF32);

  const ValueId x = b.cast(matmul.operands[0], DType::kF32);
  const ValueId peak = b.apply(
      kMax, {b.reduce(Reduction::kMax, b.apply(kAbs, {x}), std::array{1}, true), b.scalar(DType::kF32, 0x1p-100)});
  const ValueId highest = b.scalar(DType::kF32, highest_float(DType::kE4M3));
  const ValueId rows = b.cast(b.apply(kMul, {x, b.apply(kDiv, {highest, peak})}), DType::kE4M3);
  const ValueId row_scales = b.apply(kDiv, {peak, highest});

  const DType dtype = matmul.type.dtype;
  matmul.operands = {rows, b.transpose(codes, std::array{1, 0})};
  matmul.type.dtype = is_half(dtype) ? DType::kBF16 : dtype;  // a sum of codes would overflow f16
  const ValueId product = b.apply(kMul, {b.append(std::move(matmul)), row_scales});
  return stored_as(b, b.apply(kMul, {product, b.constant(defer_value(b.graph(), scales))}), dtype);
}

}  // namespace

Graph multiply_in_fp8(Graph graph) {
  return rewrite(std::move(graph), [](Builder& builder, ValueId value, ValueId) {
    const Node& node = builder.graph()[value];
    return takes_fp8_rows(builder.graph(), node) ? scaled_product(builder, node) : value;
  });
}

}  // namespace braze
