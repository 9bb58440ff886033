// A vector for each thread.
#pragma once

#include "braze/backends/native/kernels/common/platform.cuh"

namespace braze {

template <class Schedule, class Region>
BRAZE_FN void pointwise(const Region& region, i64 block = blockIdx.x) {
  const i64 vector = block * Schedule::kThreads + threadIdx.x;
  if (vector < region.vectors()) region(vector);
}

}  // namespace braze
