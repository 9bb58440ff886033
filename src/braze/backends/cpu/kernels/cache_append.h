#pragma once

#include "braze/backends/cpu/kernels/platform.h"

// This needs the platform first.
#include "braze/backends/codegen/kernels/kv_cache.h"

namespace braze {

template <class Schedule, class Region>
BRAZE_FN void cache_append(const Region region, i64 task) {
  for (i64 i = 0; i < Schedule::kVectorsPerTask; ++i) append_vector(region, task * Schedule::kVectorsPerTask + i);
}

}  // namespace braze
