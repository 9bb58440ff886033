// The table of ATen operators. A new one is a function and a row in a file of ops/.
#pragma once

#include <span>
#include <string_view>

#include "braze/frontends/aten/call.h"
#include "braze/frontends/lowering.h"

namespace braze::aten {

// Gives every result. A float result may be of another width than PyTorch's, and is then stored in PyTorch's.
using Lowering = Values (*)(Builder&, Call&);

struct Operator {
  std::string_view name;
  Lowering lower;
};

std::span<const Operator> elementwise_operators();
std::span<const Operator> indexing_operators();
std::span<const Operator> layout_operators();
std::span<const Operator> product_operators();
std::span<const Operator> reduction_operators();
std::span<const Operator> window_operators();

}  // namespace braze::aten
