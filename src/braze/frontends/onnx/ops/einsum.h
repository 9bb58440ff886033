// Einstein summation as views, sums and matrix products.
#pragma once

#include <span>
#include <string_view>

#include "braze/graph/builder.h"

namespace braze::onnx {

// Contracts the operands from left to right.
ValueId einsum(Builder& builder, std::string_view equation, std::span<const ValueId> operands);

}  // namespace braze::onnx
