// The product of two tiles, for matmul and attention.
#pragma once

#include "braze/backends/cpu/kernels/platform.h"

namespace braze {

// The tile as Wide: in place if it is that already, else converted into scratch memory.
template <class Wide, class T>
BRAZE_FN Matrix<Wide> widened(Matrix<T> tile, i64 rows, i64 columns, Task& task) {
  if constexpr (kSame<Wide, T>) {
    return tile;
  } else {
    const bool by_rows = tile.column_stride == 1;
    const i64 lines = by_rows ? rows : columns;
    const i64 length = by_rows ? columns : rows;
    Wide* copy = task.take_scratch<Wide>(rows * columns);
    for (i64 line = 0; line < lines; ++line) {
      const T* source = tile.data + line * (by_rows ? tile.row_stride : tile.column_stride);
      for (i64 i = 0; i < length; ++i) copy[line * length + i] = read(source + i);
    }
    return by_rows ? Matrix<Wide>{copy, length, 1} : Matrix<Wide>{copy, 1, length};
  }
}

// result[m, n] = a[m, k] b[k, n], dense. Each operand has a stride of 1.
template <class T>
BRAZE_FN void multiply(const Task& task, Matrix<T> a, Matrix<T> b, T* result, i64 m, i64 n, i64 k) {
  if constexpr (kIsFloat<T>) {
    if (m > 0 && n > 0 && k > 0) {
      // With both strides 1 a matrix is a single row or column, and BLAS wants the other stride to span it.
      const bool a_flipped = a.column_stride != 1 || (m > 1 && a.row_stride < k);
      const bool b_flipped = b.column_stride != 1 || (k > 1 && b.row_stride < n);
      const i64 a_stride = a_flipped ? op::max(a.column_stride, m) : op::max(a.row_stride, k);
      const i64 b_stride = b_flipped ? op::max(b.column_stride, k) : op::max(b.row_stride, n);
      if constexpr (kSame<T, f32>) {
        return task.services.gemm_f32(a_flipped, b_flipped, m, n, k, a.data, a_stride, b.data, b_stride, result, n);
      } else {
        return task.services.gemm_f64(a_flipped, b_flipped, m, n, k, a.data, a_stride, b.data, b_stride, result, n);
      }
    }
  }
  for (i64 row = 0; row < m; ++row) {
    for (i64 column = 0; column < n; ++column) {
      T sum = 0;
      for (i64 i = 0; i < k; ++i) sum += *a.at(row, i) * *b.at(i, column);
      result[row * n + column] = sum;
    }
  }
}

}  // namespace braze
