// Several regions in one launch. The generated region hands each block to a member's skeleton, so a whole block takes
// one branch, and the skeletons' barriers are safe.
#pragma once

#include "braze/backends/native/kernels/common/pointwise.cuh"
#include "braze/backends/native/kernels/reduction/column_reduce.cuh"
#include "braze/backends/native/kernels/reduction/row_reduce.cuh"
#include "braze/backends/native/kernels/reduction/scan.cuh"
// After the platform's types.
#include "braze/backends/codegen/kernels/place.h"

namespace braze {

template <HorizontalConfig C, class Region>
BRAZE_FN void skeleton(const Region& region) {
  region(blockIdx.x);
}

}  // namespace braze
