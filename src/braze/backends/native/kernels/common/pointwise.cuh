// A vector for each thread.
#pragma once

#include "braze/backends/native/kernels/common/platform.cuh"

namespace braze {

template <PointwiseConfig C, class Region>
BRAZE_FN void skeleton(const Region& region, i64 block = blockIdx.x) {
  const i64 vector = block * C.threads + threadIdx.x;
  if (vector < region.vectors()) region(vector);
}

}  // namespace braze
