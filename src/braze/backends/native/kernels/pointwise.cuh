// A vector for each thread.
#pragma once

#include "braze/backends/native/kernels/platform.cuh"

namespace braze {

template <class Schedule, class Region>
BRAZE_FN void pointwise(const Region& region) {
  const i64 vector = i64(blockIdx.x) * Schedule::kThreads + threadIdx.x;
  if (vector < region.vectors()) region(vector);
}

}  // namespace braze
