// Reductions along contiguous rows. kThreadsPerRow threads share a row: a part of a warp for narrow rows, the block for
// wide ones. With kSlots above 0 each holds its share in registers, so the row is read once however many folds it has.
#pragma once

#include "braze/backends/native/kernels/platform.cuh"

namespace braze {

template <class Schedule>
struct SharedRow {
  static constexpr int kThreads = Schedule::kThreadsPerRow;
  static constexpr int kWarps = kThreads / kWarpSize;

  i64 index;
  i64 vectors;
  // Threads past the last row still take part in shuffles and barriers, but touch no element.
  bool exists;
  int folds_done = 0;

  BRAZE_FN int thread() const { return threadIdx.x % kThreads; }
  BRAZE_FN bool is_leader() const { return exists && thread() == 0; }

  template <class Body>
  BRAZE_FN void for_each(const Body& body) const {
    if (!exists) return;
    if constexpr (Schedule::kSlots > 0) {
      BRAZE_UNROLL for (int slot = 0; slot < Schedule::kSlots; ++slot) {
        if (slot * kThreads + thread() < vectors) body(slot, slot * kThreads + thread());
      }
    } else {
      for (i64 vector = thread(); vector < vectors; vector += kThreads) body(0, vector);
    }
  }

  template <template <class> class Fold, class T>
  BRAZE_FN Total<Fold, T> total() const {
    return {};
  }

  template <template <class> class Fold, class T>
  BRAZE_FN T fold(const Total<Fold, T>& mine) {
    if constexpr (kWarps <= 1) {
      return fold_lanes<Fold<T>, kThreads>(mine.value);
    } else {
      // Folds alternate between two buffers, so that one barrier each is enough.
      __shared__ T partials[2][Schedule::kThreads / kWarpSize];
      T* ours = partials[folds_done++ % 2] + threadIdx.x / kThreads * kWarps;
      const T of_warp = fold_lanes<Fold<T>, kWarpSize>(mine.value);
      if (threadIdx.x % kWarpSize == 0) ours[thread() / kWarpSize] = of_warp;
      __syncthreads();
      return fold_lanes<Fold<T>, kWarps>(ours[threadIdx.x % kWarps]);
    }
  }
};

template <class Schedule, class Region>
BRAZE_FN void row_reduce(const Region& region) {
  constexpr int kRowsPerBlock = Schedule::kThreads / Schedule::kThreadsPerRow;
  const i64 index = i64(blockIdx.x) * kRowsPerBlock + (kRowsPerBlock > 1 ? threadIdx.x / Schedule::kThreadsPerRow : 0);
  const bool exists = kRowsPerBlock == 1 || index < region.rows();
  SharedRow<Schedule> row{exists ? index : 0, region.vectors(), exists};
  region(row);
}

}  // namespace braze
