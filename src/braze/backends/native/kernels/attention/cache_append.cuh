#pragma once

#include "braze/backends/native/kernels/common/platform.cuh"

// This needs the platform first.
#include "braze/backends/codegen/kernels/kv_cache.h"

namespace braze {

template <class Schedule, class Region>
BRAZE_FN void cache_append(const Region& region) {
  append_vector(region, u64(blockIdx.x) * Schedule::kThreads + threadIdx.x);
}

}  // namespace braze
