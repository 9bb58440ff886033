// Writes a packed weight out as a dense [channels, K], with both padded as the codes are.
#pragma once

#include "braze/backends/native/kernels/gemm/configs.h"
#include "braze/backends/native/kernels/gemm/dequantize.cuh"

namespace braze {

// A warp takes kWarpChunks neighbouring chunks of one strip, and the warps that follow it go on along K.
struct StripWalk : DequantizeWeightsConfig {
  u32 chunks;  // in a strip, with its padding
  u32 strip;
  u32 first_chunk;

  explicit BRAZE_FN StripWalk(i64 depth) : chunks(ceil_div(depth, kSlabDepth) * (kSlabDepth / kChunkDepth)) {
    const u32 blocks_per_strip = ceil_div(chunks, kBlockChunks);
    strip = blockIdx.x / blocks_per_strip;
    first_chunk = blockIdx.x % blocks_per_strip * kBlockChunks + threadIdx.x / kWarpSize * kWarpChunks;
  }
};

// A lane's fragments have two neighbours along K at a time. They pass through shared memory, so that it stores eight.
template <class Weights, class Half>
BRAZE_FN void dequantize_strip(const StripWalk& walk, const Weights& weights, Half* rows, i64 row_stride) {
  using Group = Dequantizer<Half, Weights>;
  constexpr int kGroups = Weights::kGroup < kChunkDepth ? kChunkDepth / Weights::kGroup : 1;
  struct Chunk {
    typename Group::Codes codes;
    Group groups[kGroups];
  };
  const auto fetch = [&](u32 chunk) BRAZE_INLINE {
    Chunk fetched{Group::Codes::at(weights.chunk_at(chunk, walk.strip))};
    BRAZE_LANES(kGroups) {
      const i64 offset =
          weights.offset_of(chunk * kChunkDepth / u32(Weights::kGroup) + lane, walk.strip * kStripChannels);
      fetched.groups[lane] = Group(weights.scales + offset, weights.zeros + offset);
    }
    return fetched;
  };

  // The even channels and then the odd ones, padded so that no two lanes meet in a bank.
  constexpr int kPieces = kChunkDepth / 8;
  __shared__ Words<16> tiles[StripWalk::kWarps][kStripChannels][kPieces + 1];
  auto& tile = tiles[threadIdx.x / kWarpSize];
  const int me = threadIdx.x % kWarpSize;
  const auto finish = [&](u32 chunk, const Chunk& fetched) BRAZE_INLINE {
    BRAZE_UNROLL for (int step = 0; step < 4; ++step) {
      u32 a[4];
      fetched.groups[step * kGroups / 4].fragment(a, fetched.codes, step);
      BRAZE_LANES(4) tile[lane % 2 * 8 + me / 4][2 * step + lane / 2].word[me % 4] = a[lane];
    }
    __syncwarp();
    BRAZE_UNROLL for (int first = 0; first < kStripChannels; first += kWarpSize / kPieces) {
      const int channel = first + me / kPieces;
      reinterpret_cast<Words<16>*>(rows + channel * row_stride + chunk * kChunkDepth)[me % kPieces] =
          tile[channel % 2 * 8 + channel / 2][me % kPieces];
    }
    __syncwarp();
  };

  // All fetches come first, to wait for memory once.
  Chunk fetched[StripWalk::kWarpChunks];
  BRAZE_LANES(StripWalk::kWarpChunks) fetched[lane] = fetch(op::min(walk.first_chunk + lane, walk.chunks - 1));
  BRAZE_LANES(StripWalk::kWarpChunks) {
    if (walk.first_chunk + lane < walk.chunks) finish(walk.first_chunk + lane, fetched[lane]);
  }
}

template <DequantizeWeightsConfig C, class Region>
BRAZE_FN void skeleton(const Region& region) {
  const StripWalk walk(region.depth());
  const auto weights = region.right(0);
  const i64 row_stride = walk.chunks * kChunkDepth;
  auto* rows = region.workspace() + walk.strip * kStripChannels * row_stride;
  if constexpr (kIsHalf<typename Region::Operand>) {
    dequantize_strip(walk, weights, rows, row_stride);
  } else {
    const u32 end = op::min(walk.first_chunk + StripWalk::kWarpChunks, walk.chunks) * kChunkDepth;
    for (u32 k = walk.first_chunk * kChunkDepth + threadIdx.x % kWarpSize; k < end; k += kWarpSize) {
      f32 values[kStripChannels];
      BRAZE_LANES(kStripChannels) values[lane] = weights.value(k, i64(walk.strip) * kStripChannels + lane);
      BRAZE_LANES(kStripChannels) rows[lane * row_stride + k] = values[lane];
    }
  }
}

}  // namespace braze
