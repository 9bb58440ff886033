// Reductions along contiguous rows. `threads_per_row` threads share a row: a part of a warp for narrow rows, a block
// for wide ones, a cluster for the widest. With `slots` above 0 each holds its share in registers, so the row is read
// once however many folds it has.
#pragma once

#include "braze/backends/native/kernels/common/cluster.cuh"
#include "braze/backends/native/kernels/reduction/configs.h"

namespace braze {

// With kHasOtherThreads, the block has more than C.threads, and the others take no part.
template <RowReduceConfig C, bool kHasOtherThreads = false>
struct SharedRow {
  static constexpr int kThreads = C.threads_per_row;
  static constexpr int kBlocks = C.blocks_per_row();
  static constexpr int kWarps = kThreads / kBlocks / kWarpSize;  // of this block

  i64 index;
  i64 vectors;
  // Threads past the last row still take part in shuffles and barriers, but touch no element.
  bool exists;
  int folds_done = 0;

  BRAZE_FN int thread() const {
    return kBlocks > 1 ? blockIdx.x % kBlocks * C.threads + threadIdx.x : threadIdx.x % kThreads;
  }
  BRAZE_FN bool is_leader() const { return exists && thread() == 0; }

  BRAZE_FN void begin() const {
    if constexpr (kBlocks > 1) cluster_arrive();
    pdl_wait();
  }

  template <class Body>
  BRAZE_FN void for_each(const Body& body) const {
    if (!exists) return;
    if constexpr (C.slots > 0) {
      BRAZE_UNROLL for (int slot = 0; slot < C.slots; ++slot) {
        if (slot * kThreads + thread() < vectors) body(slot, slot * kThreads + thread());
      }
    } else {
      for (i64 vector = thread(); vector < vectors; vector += kThreads) body(0, vector);
    }
  }

  template <template <class> class Fold, class T, int kLanes>
  BRAZE_FN T fold(const Total<Fold, T, kLanes>& mine) {
    if constexpr (kWarps <= 1) {
      return fold_lanes<Fold<T>, kThreads>(mine.value);
    } else {
      // Folds alternate between two buffers, so that one barrier each is enough.
      __shared__ T of_warps[2][C.threads / kWarpSize];
      const int buffer = folds_done++ % 2;
      const int warp = threadIdx.x / kWarpSize;
      const T of_warp = fold_lanes<Fold<T>, kWarpSize>(mine.value);
      if (threadIdx.x % kWarpSize == 0) of_warps[buffer][warp] = of_warp;
      kHasOtherThreads ? named_barrier_sync<C.threads>(1) : __syncthreads();
      const T of_block = fold_lanes<Fold<T>, kWarps>(of_warps[buffer][warp / kWarps * kWarps + threadIdx.x % kWarps]);
      if constexpr (kBlocks == 1) {
        return of_block;
      } else {
        __shared__ T of_blocks[2][kBlocks];
        if (folds_done == 1) cluster_wait();
        if (threadIdx.x < kBlocks) *in_block(&of_blocks[buffer][blockIdx.x % kBlocks], threadIdx.x) = of_block;
        cluster_sync();
        return fold_lanes<Fold<T>, kBlocks>(of_blocks[buffer][threadIdx.x % kBlocks]);
      }
    }
  }
};

template <RowReduceConfig C, class Region>
BRAZE_FN void skeleton(const Region& region, i64 block = blockIdx.x) {
  using Row = SharedRow<C>;
  constexpr int kRowsPerBlock = C.rows_per_block();
  const i64 index = kRowsPerBlock > 1 ? block * kRowsPerBlock + threadIdx.x / C.threads_per_row : block / Row::kBlocks;
  const bool exists = kRowsPerBlock <= 1 || index < region.rows();
  Row row{exists ? index : 0, region.vectors(), exists};
  region(row);
}

}  // namespace braze
