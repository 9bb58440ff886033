// Reductions whose terms are far apart in memory and whose results are neighbours. A warp takes 32 results side by
// side, so that its loads coalesce, and the block's warps share the terms.
#pragma once

#include "braze/backends/native/kernels/common/platform.cuh"
#include "braze/backends/native/kernels/reduction/configs.h"

namespace braze {

template <int kWarps>
struct StridedRow {
  i64 index;
  i64 terms;
  bool exists;

  BRAZE_FN int warp() const { return threadIdx.x / kWarpSize; }
  BRAZE_FN bool is_leader() const { return exists && warp() == 0; }

  BRAZE_FN void begin() const {}

  template <class Body>
  BRAZE_FN void for_each(const Body& body) const {
    if (!exists) return;
#pragma unroll 4
    for (i64 term = warp(); term < terms; term += kWarps) body(0, term);
  }

  template <template <class> class Fold, class T, int kLanes>
  BRAZE_FN T fold(const Total<Fold, T, kLanes>& mine) const {
    __shared__ T partials[kWarps][kWarpSize];
    const int lane = threadIdx.x % kWarpSize;
    partials[warp()][lane] = mine.value;
    __syncthreads();
    T whole = partials[0][lane];
    BRAZE_UNROLL for (int other = 1; other < kWarps; ++other) whole = Fold<T>::combine(whole, partials[other][lane]);
    __syncthreads();
    return whole;
  }
};

template <ColumnReduceConfig C, class Region>
BRAZE_FN void skeleton(const Region& region, i64 block = blockIdx.x) {
  const i64 index = block * kWarpSize + threadIdx.x % kWarpSize;
  const bool exists = index < region.rows();
  StridedRow<C.warps> row{exists ? index : 0, region.vectors(), exists};
  region(row);
}

}  // namespace braze
