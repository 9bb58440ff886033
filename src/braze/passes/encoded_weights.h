// What several passes do to an unpacked DequantizeOp. Each function appends a new one, with the same values.
#pragma once

#include "braze/graph/builder.h"

namespace braze {

// The weight as a matmul of `dtype` takes it. Loading scales that 16 bits can't hold is an error.
ValueId weight_in_type(Builder& builder, ValueId weight, DType dtype);

// `count` channels, of which the one at index 0 is the weight's `channel`.
ValueId select_channels(Builder& builder, ValueId weight, Dim count, Dim channel);

}  // namespace braze
