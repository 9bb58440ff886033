#pragma once

#include "braze/backends/cpu/kernels/platform.h"

// This needs the platform first.
#include "braze/backends/codegen/kernels/cache_append.h"

namespace braze {

template <CpuCacheAppendConfig C, class Region>
BRAZE_FN void skeleton(const Region region, i64 task) {
  for (i64 i = 0; i < C.task_vectors; ++i) append_vector(region, task * C.task_vectors + i);
}

}  // namespace braze
