#include "braze/frontends/lowering.h"

#include <algorithm>
#include <array>

#include "braze/support/text.h"

namespace braze {

using enum Function;

int resolve_axis(int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) fail("axis {} is out of range for rank {}", axis, rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

std::vector<int> resolve_axes(std::span<const int64_t> axes, int rank) {
  std::vector<int> resolved;
  for (const int64_t axis : axes) {
    resolved.push_back(resolve_axis(axis, rank));
    if (std::ranges::count(resolved, resolved.back()) > 1) fail("an axis is repeated in [{}]", join(axes));
  }
  return resolved;
}

Dim extent(const Builder& builder, ValueId x, int axis) {
  return builder.shape(x)[resolve_axis(axis, builder.rank(x))];
}

Shape with_extent(Shape shape, int axis, Dim extent) {
  shape[axis] = extent;
  return shape;
}

ValueId widened(Builder& builder, ValueId x) { return builder.cast(x, compute_type(builder.dtype(x))); }

ValueId apply_scalar(Builder& builder, Function function, ValueId x, double number) {
  return builder.apply(function, {x, scalar_for(builder, x, number)});
}

ValueId remap_axis(Builder& builder, ValueId x, int axis, Dim new_extent, const std::function<Dim(Dim)>& source) {
  const Shape shape = with_extent(builder.shape(x), axis, new_extent);
  Index map = identity_index(shape);
  map[axis] = source(map[axis]);
  return builder.view(x, shape, map);
}

ValueId pad_axis(Builder& builder, ValueId x, int axis, Dim before, Dim after, ValueId fill) {
  const auto margin = [&](Dim width) { return builder.broadcast(fill, with_extent(builder.shape(x), axis, width)); };
  return builder.concat(std::array{margin(before), x, margin(after)}, axis);
}

ValueId repeat_heads(Builder& builder, ValueId x, int axis, Dim heads) {
  const Dim own = extent(builder, x, axis);
  const Dim run = floor_div(heads, own);
  builder.require_equal(run * own, heads, fmt::format("shares {} heads among {} query heads", own, heads));
  return remap_axis(builder, x, axis, heads, [&](Dim head) { return floor_div(head, run); });
}

ValueId is_negative(Builder& builder, ValueId x) { return apply_scalar(builder, kLess, x, 0); }

ValueId sign_of(Builder& builder, ValueId x) {
  const DType dtype = builder.dtype(x);
  const ValueId is_positive = builder.apply(kLess, {builder.scalar(dtype, 0), x});
  const ValueId otherwise = builder.apply(kSelect, {is_negative(builder, x), builder.scalar(dtype, -1), x});
  return builder.apply(kSelect, {is_positive, builder.scalar(dtype, 1), otherwise});
}

ValueId floor_remainder(Builder& builder, ValueId dividend, ValueId divisor) {
  const DType dtype = builder.dtype(divisor);
  const ValueId remainder = builder.apply(kRem, {dividend, divisor});
  if (is_unsigned(dtype)) return remainder;
  const ValueId zero = builder.scalar(dtype, 0);
  const ValueId is_downward = is_negative(builder, divisor);
  const ValueId signs_differ = builder.apply(kXor, {is_negative(builder, remainder), is_downward});
  const ValueId wrapped = builder.apply(kSelect, {signs_differ, builder.apply(kAdd, {remainder, divisor}), remainder});
  const ValueId signed_zero =
      is_float(dtype) ? builder.apply(kSelect, {is_downward, builder.scalar(dtype, -0.0), zero}) : zero;
  return builder.apply(kSelect, {builder.apply(kEqual, {remainder, zero}), signed_zero, wrapped});
}

ValueId log_softmax(Builder& builder, ValueId x, int axis) {
  const std::array axes{axis};
  const ValueId wide = widened(builder, x);
  const ValueId shifted = builder.apply(kSub, {wide, builder.reduce(Reduction::kMax, wide, axes, true)});
  const ValueId total = builder.reduce(Reduction::kSum, builder.apply(kExp, {shifted}), axes, true);
  return stored_as(builder, builder.apply(kSub, {shifted, builder.apply(kLog, {total})}), builder.dtype(x));
}

ValueId reduce_any_type(Builder& builder, Reduction reduction, ValueId x, std::span<const int> axes, bool keep_axes) {
  if (builder.dtype(x) != DType::kBool) return builder.reduce(reduction, x, axes, keep_axes);
  return builder.cast(builder.reduce(reduction, builder.cast(x, DType::kU8), axes, keep_axes), DType::kBool);
}

ValueId position_of_extreme(Builder& builder, Reduction reduction, ValueId x, int axis, Tie tie, bool keep_axis) {
  x = widened(builder, x);
  const std::array axes{axis};
  const Shape& shape = builder.shape(x);
  builder.require_at_most(1, shape[axis], fmt::format("searches axis {} of {}", axis, to_string(shape)));
  ValueId is_extreme = builder.apply(kEqual, {x, reduce_any_type(builder, reduction, x, axes, true)});
  if (is_float(builder.dtype(x))) is_extreme = builder.apply(kOr, {is_extreme, builder.apply(kIsNan, {x})});

  const ValueId positions = builder.iota(DType::kI64, shape, Dim::index(axis, shape[axis]));
  const ValueId loser = builder.iota(DType::kI64, {}, tie == Tie::kLast ? 0 : shape[axis] - 1);
  const ValueId candidates = builder.apply(kSelect, {is_extreme, positions, loser});
  return builder.reduce(tie == Tie::kLast ? Reduction::kMax : Reduction::kMin, candidates, axes, keep_axis);
}

}  // namespace braze
