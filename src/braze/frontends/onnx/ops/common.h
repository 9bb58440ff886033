// Steps that several families of operators share.
#pragma once

#include "braze/frontends/lowering.h"
#include "braze/frontends/onnx/operators.h"

namespace braze::onnx {

// Fails unless `x`, which the message calls `role`, has this rank.
void require_rank(const Builder& builder, ValueId x, int rank, std::string_view role);

// What `dim` comes to if no symbol is 0.
Dim if_nothing_is_empty(Dim dim);

// The rows of `table` at `ids`, for an operator in which a negative id is an error.
ValueId look_up(Builder& builder, ValueId table, ValueId ids);
// `counts` as i64, with a check that each is from 0 to `most`.
ValueId checked_counts(Builder& builder, ValueId counts, Dim most);

}  // namespace braze::onnx
