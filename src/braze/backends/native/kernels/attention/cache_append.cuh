#pragma once

#include "braze/backends/native/kernels/attention/configs.h"
#include "braze/backends/native/kernels/attention/head_sum.cuh"

// This needs the platform first.
#include "braze/backends/codegen/kernels/cache_append.h"

namespace braze {

template <CacheAppendConfig C, class Region>
BRAZE_FN void skeleton(const Region& region) {
  if (blockIdx.x == 0 && threadIdx.x == 0) *region.tickets() = 0;
  append_vector(region, u64(blockIdx.x) * C.threads + threadIdx.x);
}

}  // namespace braze
