// A quantized weight's tensors in the form of support/packed_layout.h.
#pragma once

#include <cstdint>
#include <optional>

#include "braze/support/tensor.h"

namespace braze {

// The largest group that kernels take and that lies within one group of the given size, if there is one.
std::optional<int64_t> packed_group(int64_t group, int64_t depth);

// From u8[N, K]. The padding holds the middle code.
Extents packed_code_extents(int bits, int64_t channels, int64_t depth);
Tensor pack_codes(const Tensor& codes, int bits);

// From scales or zeros [N, G], each repeated for the packed groups within its own. The padding holds 0.
Extents packed_group_extents(int64_t group, int64_t channels, int64_t depth);
Tensor pack_groups(const Tensor& values, int64_t group, int64_t depth);

}  // namespace braze
