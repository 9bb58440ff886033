#pragma once

#include "braze/backends/native/kernels/attention/configs.h"
#include "braze/backends/native/kernels/common/platform.cuh"

// This needs the platform first.
#include "braze/backends/codegen/kernels/kv_cache.h"

namespace braze {

template <CacheAppendConfig C, class Region>
BRAZE_FN void skeleton(const Region& region) {
  append_vector(region, u64(blockIdx.x) * C.threads + threadIdx.x);
}

}  // namespace braze
