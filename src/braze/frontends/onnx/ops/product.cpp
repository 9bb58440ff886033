// Matrix products.
#include <cmath>

#include "braze/frontends/onnx/ops/common.h"
#include "braze/frontends/onnx/ops/einsum.h"
#include "braze/frontends/onnx/ops/quantized_product.h"

namespace braze::onnx {
namespace {

Values matmul(Builder& builder, Call& call) { return {multiply(builder, call, call.operand(0), call.operand(1))}; }

Values gemm(Builder& builder, Call& call) {
  const DType dtype = builder.dtype(call.operand(0));
  const auto matrix = [&](size_t position, std::string_view name, std::string_view transposes) {
    const ValueId x = call.operand(position);
    require_rank(builder, x, 2, name);
    return call.flag(transposes) ? builder.move_axis(x, 0, 1) : x;
  };
  const auto scaled = [&](ValueId x, double factor) {
    if (!is_float(dtype) && factor != std::floor(factor)) {
      unsupported("scaling integers by {} is not supported. Cast them to floats first.", factor);
    }
    return factor == 1 ? x : apply_scalar(builder, Function::kMul, x, factor);
  };
  const ValueId left = matrix(0, "A", "transA");
  const ValueId right = matrix(1, "B", "transB");
  ValueId y = scaled(multiply(builder, call, left, right), call.real("alpha", 1));
  const double beta = call.real("beta", 1);
  if (const auto addend = call.optional_operand(2); addend && beta != 0) {
    y = builder.apply(Function::kAdd, {y, builder.broadcast(scaled(*addend, beta), builder.shape(y))});
  }
  return {is_float(dtype) ? stored_as(builder, y, dtype) : y};
}

Values einstein_sum(Builder& builder, Call& call) { return {einsum(builder, call.text("equation"), call.operands())}; }

constexpr Operator kOperators[] = {
    {"Einsum", 12, einstein_sum},
    {"Gemm", 7, gemm},
    {"MatMul", 1, matmul},
};

}  // namespace

std::span<const Operator> product_operators() { return kOperators; }

}  // namespace braze::onnx
