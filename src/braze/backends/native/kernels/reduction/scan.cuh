// Scans. A warp takes a row, and each lane a stretch of it: the lanes fold their stretches, pass the totals along, and
// go over their stretches again.
#pragma once

#include "braze/backends/native/kernels/common/platform.cuh"
#include "braze/backends/native/kernels/reduction/configs.h"

namespace braze {

struct SegmentedRow {
  i64 index;
  i64 columns;

  BRAZE_FN int lane() const { return threadIdx.x % kWarpSize; }

  BRAZE_FN void begin() const {}

  template <class Body>
  BRAZE_FN void for_each(const Body& body) const {
    const i64 length = ceil_div(columns, kWarpSize);
    const i64 end = op::min(columns, (lane() + 1) * length);
    for (i64 column = lane() * length; column < end; ++column) body(0, column);
  }

  template <template <class> class Fold, class T, int kLanes>
  BRAZE_FN Total<Fold, T, kLanes> prefix(const Total<Fold, T, kLanes>& mine) const {
    T through_me = mine.value;
    BRAZE_UNROLL for (int distance = 1; distance < kWarpSize; distance *= 2) {
      const T earlier = shuffle(through_me, lane() - distance);
      if (lane() >= distance) through_me = Fold<T>::combine(earlier, through_me);
    }
    const T before_me = shuffle(through_me, lane() - 1);
    return {lane() == 0 ? Fold<T>::identity() : before_me};
  }
};

template <ScanConfig C, class Region>
BRAZE_FN void skeleton(const Region& region, i64 block = blockIdx.x) {
  SegmentedRow row{block * C.warps + threadIdx.x / kWarpSize, region.vectors()};
  if (row.index < region.rows()) region(row);
}

}  // namespace braze
