// Steps that the operators of more than one frontend share.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "braze/graph/composite.h"

namespace braze {

// A negative axis counts from the end. Both fail on one out of range, and the second on one that is repeated.
int resolve_axis(int64_t axis, int rank);
std::vector<int> resolve_axes(std::span<const int64_t> axes, int rank);

Dim extent(const Builder& builder, ValueId x, int axis);
Shape with_extent(Shape shape, int axis, Dim extent);

// A 16-bit float as an f32, for a computation whose intermediates may be stored. Anything else as it is.
ValueId widened(Builder& builder, ValueId x);

// `x` and a number under a binary function. See scalar_for about the result's type.
ValueId apply_scalar(Builder& builder, Function function, ValueId x, double number);

// `x` with `axis` resized to `new_extent`, whose position i reads position source(i).
ValueId remap_axis(Builder& builder, ValueId x, int axis, Dim new_extent, const std::function<Dim(Dim)>& source);

// `x` with copies of the scalar `fill` at the ends of `axis`.
ValueId pad_axis(Builder& builder, ValueId x, int axis, Dim before, Dim after, ValueId fill);

// Keys or values for GQA: each of the heads on `axis` serves a run of the query's `heads`.
ValueId repeat_heads(Builder& builder, ValueId x, int axis, Dim heads);

ValueId is_negative(Builder& builder, ValueId x);
// -1 or 1, or `x` itself where it is a zero or NaN.
ValueId sign_of(Builder& builder, ValueId x);
// The remainder with the divisor's sign, as in Python.
ValueId floor_remainder(Builder& builder, ValueId dividend, ValueId divisor);

ValueId log_softmax(Builder& builder, ValueId x, int axis);

// As Builder::reduce, for bools too.
ValueId reduce_any_type(Builder& builder, Reduction reduction, ValueId x, std::span<const int> axes, bool keep_axes);

// The first or the last position of the least or the greatest along `axis`. A NaN wins, as in NumPy.
enum class Tie : uint8_t { kFirst, kLast };
ValueId position_of_extreme(Builder& builder, Reduction reduction, ValueId x, int axis, Tie tie, bool keep_axis);

}  // namespace braze
