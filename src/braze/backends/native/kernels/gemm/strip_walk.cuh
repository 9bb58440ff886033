// How the kernels that rewrite a packed weight share it out: a warp takes kWarpChunks neighbouring chunks of one strip,
// and the warps that follow it go on along K.
#pragma once

#include "braze/backends/native/kernels/common/platform.cuh"
#include "braze/backends/native/kernels/gemm/configs.h"

namespace braze {

struct StripWalk : StripWalkConfig {
  u32 chunks;  // in a strip, with its padding
  u32 strip;
  u32 first_chunk;

  explicit BRAZE_FN StripWalk(i64 depth) : chunks(ceil_div(depth, kSlabDepth) * (kSlabDepth / kChunkDepth)) {
    const u32 blocks_per_strip = ceil_div(chunks, kBlockChunks);
    strip = blockIdx.x / blocks_per_strip;
    first_chunk = blockIdx.x % blocks_per_strip * kBlockChunks + threadIdx.x / kWarpSize * kWarpChunks;
  }

  // Calls finish(chunk, fetch(chunk)) for each of the warp's chunks. All fetches come first, to wait for memory once.
  template <class Fetch, class Finish>
  BRAZE_FN void for_each(const Fetch& fetch, const Finish& finish) const {
    decltype(fetch(0)) fetched[kWarpChunks];
    BRAZE_LANES(kWarpChunks) fetched[lane] = fetch(op::min(first_chunk + lane, chunks - 1));
    BRAZE_LANES(kWarpChunks) {
      if (first_chunk + lane < chunks) finish(first_chunk + lane, fetched[lane]);
    }
  }
};

}  // namespace braze
