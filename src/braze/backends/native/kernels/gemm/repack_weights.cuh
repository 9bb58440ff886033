// Rewrites symmetric 4-bit codes as CUTLASS's mixed-input GEMM reads them: signed, in blocks of 16 channels x 16 of K
// that are a word for each lane, [K / 16, strips, 32]. Its words are ordered within as ours are, but lane 4g + t holds
// channels g and g + 8.
#pragma once

#include "braze/backends/native/kernels/gemm/strip_walk.cuh"

namespace braze {

template <RepackWeightsConfig C, class Region>
BRAZE_FN void skeleton(const Region& region) {
  static_assert(Region::Weights::kBits == 4 && Region::Weights::kZeros == Zeros::kMiddle);
  const StripWalk walk(region.depth());
  const int me = threadIdx.x % kWarpSize;
  const auto fetch = [&](u32 chunk) BRAZE_INLINE {
    return reinterpret_cast<const Words<16>*>(region.right(0).chunk_at(chunk, walk.strip))[me];
  };
  walk.for_each(fetch, [&](u32 chunk, const Words<16>& codes) BRAZE_INLINE {
    const i64 strips = region.workspace_channels() / kStripChannels;
    BRAZE_UNROLL for (int step = 0; step < 4; ++step) {
      const auto codes_of = [&](int channel) BRAZE_INLINE {
        return shuffle(codes.word[step], channel / 2 * 4 + me % 4) >> (channel % 2 * 4) & 0x0F0F0F0FU;
      };
      const u32 word = codes_of(me / 4) | codes_of(me / 4 + 8) << 4;
      const i64 block = (chunk * 4 + step) * strips + walk.strip;
      reinterpret_cast<u32*>(region.workspace())[block * kWarpSize + me] = word ^ 0x88888888U;
    }
  });
}

}  // namespace braze
