// Matmuls described in a few words, and the regions that the compiler makes of them. No weight is ever produced.
#pragma once

#include <span>
#include <string>

#include "braze/fusion/fusion.h"

namespace braze::estimates {

struct Linear {
  std::string type;     // of the activations: f32, f16 or bf16
  std::string weights;  // dense, or int4 in groups of 128
  int64_t channels = 0;
  int64_t depth = 0;
  std::string epilogue;  // none, bias, residual or gelu, each of which has the bias too, or gate

  auto operator<=>(const Linear&) const = default;
};

// Independent of each other, and each with as many rows as the symbol "rows".
FusedGraph regions_of(std::span<const Linear> linears);

}  // namespace braze::estimates
