// Copies a matmul's operand, stored either way, into rows that have K contiguous, are aligned, and end in zeros.
#pragma once

#include "braze/backends/native/kernels/common/platform.cuh"
#include "braze/backends/native/kernels/gemm/configs.h"

namespace braze {

template <StageOperandConfig C, class Region>
BRAZE_FN void skeleton(const Region& region) {
  using T = typename Region::Operand;
  constexpr int kTile = C.kTile, kThreads = C.launch().threads, kEach = kTile * kTile / kThreads;
  constexpr int kLanes = 16 / sizeof(T), kRowVectors = kTile / kLanes;
  // Rows are an odd number of words apart, so a column has every bank.
  __shared__ alignas(4) T tile[kTile][kTile + 4 / sizeof(T)];

  const u32 across = ceil_div(region.pitch(), kTile), down = ceil_div(region.rows(), kTile);
  const i64 batch = blockIdx.x / across / down;
  const i64 top = i64(blockIdx.x / across % down) * kTile, left = i64(blockIdx.x % across) * kTile;
  const Matrix<T> source = from(region.source(batch), top, left);
  const int rows = op::min<i64>(region.rows() - top, kTile), depth = op::min<i64>(region.depth() - left, kTile);

  // Neighbouring threads read neighbouring addresses, and all of a thread's loads start before any is waited for.
  const auto for_each = [&](const auto& body) BRAZE_INLINE {
    BRAZE_LANES(kEach) {
      const int major = lane * (kThreads / kTile) + threadIdx.x / kTile, minor = threadIdx.x % kTile;
      C.transposes ? body(lane, minor, major) : body(lane, major, minor);
    }
  };
  T values[kEach];
  for_each([&](int i, int row, int k) BRAZE_INLINE { values[i] = row < rows && k < depth ? *source.at(row, k) : T{}; });
  for_each([&](int i, int row, int k) BRAZE_INLINE { tile[row][k] = values[i]; });
  __syncthreads();

  BRAZE_UNROLL for (int first = 0; first < kTile * kRowVectors; first += kThreads) {
    const int row = (first + threadIdx.x) / kRowVectors, k = threadIdx.x % kRowVectors * kLanes;
    if (row >= rows || left + k >= region.pitch()) continue;
    Words<16> vector;
    BRAZE_LANES(4) vector.word[lane] = reinterpret_cast<const u32*>(&tile[row][k])[lane];
    *reinterpret_cast<Words<16>*>(region.staged() + (batch * region.rows() + top + row) * region.pitch() + left + k) =
        vector;
  }
}

}  // namespace braze
