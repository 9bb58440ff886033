// Reductions and scans.
#include <algorithm>

#include "braze/frontends/onnx/ops/common.h"
#include "braze/frontends/top_k.h"

namespace braze::onnx {
namespace {

using enum Function;

struct Folding {
  std::vector<int> axes;
  bool keep_axes = true;
};

Folding read_folding(const Builder& builder, Call& call, int axes_moved_in = 18) {
  const int rank = builder.rank(call.operand(0));
  std::vector<int> axes = resolve_axes(call.moved_integers("axes", 1, axes_moved_in).value_or(Integers{}), rank);
  if (!call.flag("noop_with_empty_axes") && axes.empty()) axes = axes_from(0, rank);
  std::ranges::sort(axes);
  return {axes, call.flag("keepdims", true)};
}

ValueId fold(Builder& builder, Reduction reduction, ValueId x, const Folding& folding) {
  return builder.reduce(reduction, x, folding.axes, folding.keep_axes);
}

ValueId square(Builder& builder, ValueId x) { return builder.apply(kMul, {x, x}); }

template <Reduction reduction>
Values reduce(Builder& builder, Call& call) {
  const ValueId x = call.operand(0);
  const Folding folding = read_folding(builder, call, reduction == Reduction::kSum ? 13 : 18);
  return {reduce_any_type(builder, reduction, x, folding.axes, folding.keep_axes)};
}

Values reduce_mean(Builder& builder, Call& call) {
  const ValueId x = call.operand(0);
  const Folding folding = read_folding(builder, call);
  if (is_float(builder.dtype(x))) return {mean(builder, x, folding.axes, folding.keep_axes)};
  Dim count = 1;
  for (const int axis : folding.axes) count = count * extent(builder, x, axis);
  const ValueId sum = fold(builder, Reduction::kSum, builder.cast(x, DType::kI64), folding);
  return {builder.cast(builder.apply(kDiv, {sum, builder.iota(DType::kI64, {}, count)}), builder.dtype(x))};
}

Values reduce_l1(Builder& builder, Call& call) {
  return {fold(builder, Reduction::kSum, builder.apply(kAbs, {call.operand(0)}), read_folding(builder, call))};
}

Values reduce_sum_square(Builder& builder, Call& call) {
  return {fold(builder, Reduction::kSum, square(builder, call.operand(0)), read_folding(builder, call))};
}

Values reduce_l2(Builder& builder, Call& call) {
  const DType dtype = builder.dtype(call.operand(0));
  // The sum may be too large for a type that holds its root.
  const ValueId x = builder.cast(call.operand(0), is_float(dtype) ? compute_type(dtype) : DType::kF64);
  const ValueId norm =
      builder.apply(kSqrt, {fold(builder, Reduction::kSum, square(builder, x), read_folding(builder, call))});
  return {is_float(dtype) ? stored_as(builder, norm, dtype) : builder.cast(norm, dtype)};
}

template <Reduction reduction>
Values position(Builder& builder, Call& call) {
  const ValueId x = call.operand(0);
  const int axis = resolve_axis(call.integer("axis", 0), builder.rank(x));
  const Tie tie = call.flag("select_last_index") ? Tie::kLast : Tie::kFirst;
  return {position_of_extreme(builder, reduction, x, axis, tie, call.flag("keepdims", true))};
}

Values cumulative_sum(Builder& builder, Call& call) {
  ValueId x = call.operand(0);
  const int axis = resolve_axis(call.known_integer(1, "axis"), builder.rank(x));
  const Dim length = extent(builder, x, axis);
  const bool is_reversed = call.flag("reverse");
  const auto oriented = [&](ValueId y) { return is_reversed ? builder.slice(y, axis, length - 1, length, -1) : y; };
  x = oriented(x);
  if (call.flag("exclusive")) {
    x = builder.slice(pad_axis(builder, x, axis, 1, 0, builder.scalar(builder.dtype(x), 0)), axis, 0, length);
  }
  return {oriented(builder.scan(Reduction::kSum, x, axis))};
}

Values top_elements(Builder& builder, Call& call) {
  call.ignore("sorted");  // they always are
  const ValueId x = call.operand(0);
  const int axis = resolve_axis(call.integer("axis", -1), builder.rank(x));
  const TopK top = top_k(builder, x, axis, call.opset() < 10 ? call.integer("k") : call.known_dim(1, "K"),
                         call.flag("largest", true));
  return {top.values, top.positions};
}

constexpr Operator kOperators[] = {
    {"ArgMax", 1, position<Reduction::kMax>},
    {"ArgMin", 1, position<Reduction::kMin>},
    {"CumSum", 11, cumulative_sum},
    {"ReduceL1", 1, reduce_l1},
    {"ReduceL2", 1, reduce_l2},
    {"ReduceMax", 1, reduce<Reduction::kMax>},
    {"ReduceMean", 1, reduce_mean},
    {"ReduceMin", 1, reduce<Reduction::kMin>},
    {"ReduceProd", 1, reduce<Reduction::kProduct>},
    {"ReduceSum", 1, reduce<Reduction::kSum>},
    {"ReduceSumSquare", 1, reduce_sum_square},
    {"TopK", 1, top_elements},
};

}  // namespace

std::span<const Operator> reduction_operators() { return kOperators; }

}  // namespace braze::onnx
