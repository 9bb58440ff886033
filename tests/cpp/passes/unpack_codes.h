// The inverse of pack_codes, a code at a time.
#pragma once

#include "braze/support/packed_layout.h"
#include "braze/support/tensor.h"

namespace braze {

inline Tensor unpack_codes(const Tensor& packed, int bits, int64_t channels, int64_t depth) {
  Tensor codes(DType::kU8, {channels, depth});
  for (int64_t channel = 0; channel < channels; ++channel) {
    for (int64_t k = 0; k < depth; ++k) {
      const int64_t tile = k / kChunkDepth * packed.extents()[1] + channel / kStripChannels;
      const auto [word, shift] =
          place_of_code(bits, static_cast<int>(channel % kStripChannels), static_cast<int>(k % kChunkDepth));
      codes.mutable_data<uint8_t>()[channel * depth + k] =
          static_cast<uint8_t>(packed.data<uint32_t>()[tile * chunk_words(bits) + word] >> shift & ((1U << bits) - 1));
    }
  }
  return codes;
}

}  // namespace braze
