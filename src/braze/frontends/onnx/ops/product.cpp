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

// What ONNX Runtime's optimizer makes of a MatMul with the transposes and the scale around it.
Values fused_matmul(Builder& builder, Call& call) {
  const auto operand = [&](size_t position, std::string_view transposes, std::string_view moves_batch) {
    ValueId x = call.operand(position);
    const int rank = builder.rank(x);
    if (call.flag(moves_batch)) {
      if (rank < 3) fail("its {} needs a batch, but its input is {}", moves_batch, to_string(builder.type(x)));
      x = builder.move_axis(x, 0, rank - 2);
    }
    return call.flag(transposes) && rank > 1 ? builder.move_axis(x, rank - 2, rank - 1) : x;
  };
  const ValueId left = operand(0, "transA", "transBatchA");
  const ValueId y = multiply(builder, call, left, operand(1, "transB", "transBatchB"));
  if (!is_float(builder.dtype(y))) fail("its inputs must be floats, not {}", name_of(builder.dtype(y)));
  const double alpha = call.real("alpha", 1);
  return {alpha == 1 ? y : stored_as(builder, apply_scalar(builder, Function::kMul, y, alpha), builder.dtype(y))};
}

// And of a Gemm with the activation after it.
Values fused_gemm(Builder& builder, Call& call) {
  if (!call.has("activation")) return gemm(builder, call);
  const std::string_view name =
      call.choice("activation", {"Elu", "HardSigmoid", "LeakyRelu", "Relu", "Sigmoid", "Softplus", "Tanh"});
  Call activation = call.nested(gemm(builder, call).front(), "activation_");
  Values results = find_operator(name)->decompose(builder, activation);
  activation.refuse_unread();
  return results;
}

Values einstein_sum(Builder& builder, Call& call) { return {einsum(builder, call.text("equation"), call.operands())}; }

constexpr Operator kOperators[] = {
    {"Einsum", 12, einstein_sum},
    {"Gemm", 7, gemm},
    {"MatMul", 1, matmul},
    {"com.microsoft.FusedGemm", 1, fused_gemm},
    {"com.microsoft.FusedMatMul", 1, fused_matmul},
};

}  // namespace

std::span<const Operator> product_operators() { return kOperators; }

}  // namespace braze::onnx
