// Recipes for a quantized weight's tensors in the form of support/packed_layout.h.
#pragma once

#include <cstdint>
#include <optional>

#include "braze/graph/constant.h"

namespace braze {

// The largest group that kernels take and that lies within one group of the given size, if there is one.
std::optional<int64_t> packed_group(int64_t group, int64_t depth);

// From u8[N, K]. The padding holds the middle code.
ConstantPtr pack_codes(const ConstantPtr& codes, int bits);

// From scales or zeros [N, G], each repeated for the packed groups within its own. The padding holds 0.
ConstantPtr pack_groups(const ConstantPtr& values, int64_t group, int64_t depth);

}  // namespace braze
