#include "braze/graph/composite.h"

#include <cmath>
#include <numbers>

namespace braze {
namespace {

using enum Function;

// An intermediate that might overflow 16 bits, should fusion have to store it.
ValueId wide(Builder& builder, ValueId value) { return stored_as(builder, value, compute_type(builder.dtype(value))); }

ValueId wide_mean(Builder& builder, ValueId x, std::span<const int> axes, bool keep_axes) {
  const ValueId sum = wide(builder, builder.reduce(Reduction::kSum, x, axes, keep_axes));
  Dim count = 1;
  for (const int axis : axes) count = count * builder.shape(x)[axis];
  const DType dtype = builder.dtype(sum);
  const ValueId divisor =
      count.is_constant() ? builder.scalar(dtype, static_cast<double>(count.value())) : builder.iota(dtype, {}, count);
  return builder.apply(kDiv, {sum, divisor});
}

std::vector<int> normalized_axes(const Builder& builder, ValueId x, int first_axis) {
  if (first_axis < 0 || first_axis >= builder.rank(x)) {
    fail("axis {} doesn't exist in {}", first_axis, to_string(builder.type(x)));
  }
  return axes_from(first_axis, builder.rank(x));
}

ValueId softmax_along(Builder& builder, ValueId x, int axis, bool is_masked) {
  // Floors on the peak and the total turn a row of -inf into 0 / kLeastTotal, and touch no other. A comparison would do
  // too, but would tie the scores to their exact operations.
  constexpr double kLeastTotal = 0x1p-100;
  const DType arithmetic = compute_type(builder.dtype(x));
  const int last = builder.rank(x) - 1;
  const auto fold = [&](Reduction reduction, ValueId terms, double least) {
    const ValueId folded = builder.reduce(reduction, terms, {&last, 1}, true);
    return is_masked ? builder.apply(kMax, {folded, builder.scalar(arithmetic, least)}) : folded;
  };
  // With the axis last, the whole of it is one region.
  const ValueId rows = builder.move_axis(x, axis, last);
  const ValueId peak = fold(Reduction::kMax, rows, -highest_float(arithmetic));
  const ValueId weights = builder.apply(kExp, {wide(builder, builder.apply(kSub, {rows, peak}))});
  const ValueId total = fold(Reduction::kSum, weights, kLeastTotal);
  const ValueId result = stored_as(builder, builder.apply(kDiv, {weights, total}), builder.dtype(x));
  builder.mark(result, Idiom::kSoftmax);
  return builder.move_axis(result, last, axis);
}

// x/2 * (1 + sigmoidal)
ValueId gate(Builder& builder, ValueId x, ValueId sigmoidal) {
  const ValueId half = builder.apply(kMul, {x, scalar_for(builder, x, 0.5)});
  const ValueId factor = builder.apply(kAdd, {sigmoidal, scalar_for(builder, x, 1)});
  return stored_as(builder, builder.apply(kMul, {half, factor}), builder.dtype(x));
}

}  // namespace

std::vector<int> axes_from(int first, int rank) {
  std::vector<int> axes;
  for (int axis = first; axis < rank; ++axis) axes.push_back(axis);
  return axes;
}

ValueId scalar_for(Builder& builder, ValueId like, double value) {
  const DType dtype = builder.dtype(like);
  const bool exact = Tensor::from_doubles(dtype, {}, {&value, 1}).double_at(0) == value;
  return builder.scalar(exact ? dtype : compute_type(dtype), value);
}

ValueId stored_as(Builder& builder, ValueId value, DType dtype) {
  if (builder.dtype(value) == dtype) return value;
  Node node = builder.graph()[value];
  if (const auto* view = node.as<ViewOp>()) {
    const Node& base = builder.graph()[node.operands[0]];
    if (base.is<ReduceOp>() || base.is<MatMulOp>() || base.is<ElementwiseOp>()) {
      return builder.view(stored_as(builder, node.operands[0], dtype), node.type.shape, view->map);
    }
  }
  const bool computes =
      node.is<ReduceOp>() || node.is<MatMulOp>() || (node.is<ElementwiseOp>() && !node.applies(kCast));
  if (!computes || compute_type(dtype) != compute_type(node.type.dtype)) return builder.cast(value, dtype);
  node.type.dtype = dtype;
  return builder.append(std::move(node));
}

ValueId mean(Builder& builder, ValueId x, std::span<const int> axes, bool keep_axes) {
  if (axes.empty()) return x;
  return stored_as(builder, wide_mean(builder, x, axes, keep_axes), builder.dtype(x));
}

ValueId softmax(Builder& builder, ValueId x, int axis) { return softmax_along(builder, x, axis, false); }

ValueId masked_softmax(Builder& builder, ValueId x, int axis) { return softmax_along(builder, x, axis, true); }

ValueId gelu(Builder& builder, ValueId x) {
  const ValueId scaled = builder.apply(kMul, {x, scalar_for(builder, x, std::numbers::sqrt2 / 2)});
  return gate(builder, x, builder.apply(kErf, {scaled}));
}

ValueId gelu_tanh(Builder& builder, ValueId x) {
  constexpr double kLinear = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  constexpr double kCubic = 0.044715 * kLinear;
  const ValueId square = wide(builder, builder.apply(kMul, {x, x}));
  const ValueId curve = builder.apply(kMul, {square, scalar_for(builder, x, kCubic)});
  const ValueId slope = builder.apply(kAdd, {curve, scalar_for(builder, x, kLinear)});
  return gate(builder, x, builder.apply(kTanh, {builder.apply(kMul, {x, slope})}));
}

ValueId scaled_attention(Builder& builder, AttentionOp op, std::vector<ValueId> operands, double scale,
                         std::optional<double> soft_cap, std::optional<ValueId> bias) {
  const DType arithmetic = compute_type(builder.dtype(operands[0]));
  const Shape scores = scores_shape(builder.graph(), op, operands);
  const auto add_extra = [&](double number) {
    operands.push_back(builder.broadcast(builder.scalar(arithmetic, number), scores));
  };
  add_extra(scale / soft_cap.value_or(1));
  if (soft_cap) add_extra(*soft_cap);
  if (bias) operands.push_back(builder.broadcast(*bias, scores));
  const auto extras = static_cast<int>(operands.size() - op.first_extra());
  const auto latest = [&] { return extras + static_cast<int>(op.score.size()); };
  op.score = {{kMul, arithmetic, {0, 1}}};
  if (soft_cap) op.score.push_back({kTanh, arithmetic, {latest()}});
  if (soft_cap) op.score.push_back({kMul, arithmetic, {latest(), 2}});
  if (bias) op.score.push_back({kAdd, arithmetic, {latest(), extras}});
  TensorType result = builder.type(operands[0]);
  result.shape.back() = builder.shape(operands[2]).back();
  return builder.append({std::move(op), std::move(operands), std::move(result)});
}

Normalized rms_norm(Builder& builder, ValueId x, int first_axis, double epsilon) {
  const ValueId square = wide(builder, builder.apply(kMul, {x, x}));
  const ValueId variance = wide_mean(builder, square, normalized_axes(builder, x, first_axis), true);
  const ValueId padded = builder.apply(kAdd, {variance, builder.scalar(builder.dtype(variance), epsilon)});
  const ValueId inverse = builder.apply(kRsqrt, {padded});
  const ValueId value = stored_as(builder, builder.apply(kMul, {x, inverse}), builder.dtype(x));
  builder.mark(value, Idiom::kRmsNorm);
  return {.value = value, .inverse_deviation = inverse};
}

Normalized layer_norm(Builder& builder, ValueId x, int first_axis, double epsilon) {
  // The variance is of the centred values: E[x^2] - E[x]^2 cancels when the mean is large.
  const ValueId centre = wide_mean(builder, x, normalized_axes(builder, x, first_axis), true);
  Normalized result = rms_norm(builder, builder.apply(kSub, {x, centre}), first_axis, epsilon);
  result.value = stored_as(builder, result.value, builder.dtype(x));
  result.mean = centre;
  builder.mark(result.value, Idiom::kLayerNorm);
  return result;
}

}  // namespace braze
