// The product of a few rows with a tile whose columns are contiguous, as a weight's are.
//
// Each weight is used so little that widening it to memory, and BLAS's own packing, would cost more than the product.
#pragma once

#include "braze/backends/cpu/kernels/tile.h"
#include "braze/backends/cpu/kernels/vectors.h"

namespace braze {

constexpr int kMaxDotRows = 4;

template <class T>
BRAZE_FN void multiply_by_dots(Matrix<f32> a, Matrix<T> b, f32* result, i64 m, i64 n, i64 k) {
  constexpr int kColumns = 4;  // at once, so that their sums don't wait for each other
  const i64 whole = k / kVectorLanes * kVectorLanes;
  for (i64 first = 0; first < n; first += kColumns) {
    const T* columns[kColumns];
    BRAZE_LANES(kColumns) columns[lane] = b.at(0, op::min<i64>(first + lane, n - 1));
#pragma GCC unroll 1
    for (i64 row = 0; row < m; ++row) {
      const f32* x = a.at(row, 0);
      Floats sums[kColumns] = {};
#pragma GCC unroll 1
      for (i64 i = 0; i < whole; i += kVectorLanes) {
        const Floats values = load_floats(x + i);
        BRAZE_LANES(kColumns) {
          __builtin_prefetch(columns[lane] + kColumns * b.column_stride + i);
          sums[lane] += values * load_floats(columns[lane] + i);
        }
      }
#pragma GCC unroll 1
      for (i64 column = 0; column < op::min<i64>(kColumns, n - first); ++column) {
        f32 sum = sum_of_lanes(sums[column]);
#pragma GCC unroll 1
        for (i64 i = whole; i < k; ++i) sum += x[i] * read(columns[column] + i);
        result[row * n + first + column] = sum;
      }
    }
  }
}

// result[m, n] = a[m, k] b[k, n], dense, by whichever way suits the operands.
template <class Wide, class T>
BRAZE_FN void multiply_dense(Task& task, Matrix<Wide> a, Matrix<T> b, Wide* result, i64 m, i64 n, i64 k) {
  if constexpr (kSame<Wide, f32>) {
    const auto work = [=]() BRAZE_INLINE { multiply_by_dots(a, b, result, m, n, k); };
    if (m <= kMaxDotRows && a.column_stride == 1 && b.row_stride == 1 && try_wide_vectors(work)) return;
  }
  multiply(task, a, widened<Wide>(b, k, n, task), result, m, n, k);
}

}  // namespace braze
