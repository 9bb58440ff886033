// Steps that several families of operators share.
#pragma once

#include <span>
#include <vector>

#include "braze/frontends/onnx/operators.h"
#include "braze/graph/composite.h"

namespace braze::onnx {

// A negative axis counts from the end. Both fail on one out of range, and the second on one that is repeated.
int resolve_axis(int64_t axis, int rank);
std::vector<int> resolve_axes(std::span<const int64_t> axes, int rank);

Dim extent(const Builder& builder, ValueId x, int axis);
Shape with_extent(Shape shape, int axis, Dim extent);

// Fails unless `x`, which the message calls `role`, has this rank.
void require_rank(const Builder& builder, ValueId x, int rank, std::string_view role);

// What `dim` comes to if no symbol is 0.
Dim if_nothing_is_empty(Dim dim);

// The rows of `table` at `ids`, for an operator in which a negative id is an error.
ValueId look_up(Builder& builder, ValueId table, ValueId ids);
// `counts` as i64, with a check that each is from 0 to `most`.
ValueId checked_counts(Builder& builder, ValueId counts, Dim most);

// A 16-bit float as an f32, for a computation whose intermediates may be stored. Anything else as it is.
ValueId widened(Builder& builder, ValueId x);

// `x` and a number under a binary function. See scalar_for about the result's type.
ValueId apply_scalar(Builder& builder, Function function, ValueId x, double number);

// `x` with `axis` resized to `new_extent`, whose position i reads position source(i).
ValueId remap_axis(Builder& builder, ValueId x, int axis, Dim new_extent, const std::function<Dim(Dim)>& source);

// `x` with copies of the scalar `fill` at the ends of `axis`.
ValueId pad_axis(Builder& builder, ValueId x, int axis, Dim before, Dim after, ValueId fill);

}  // namespace braze::onnx
