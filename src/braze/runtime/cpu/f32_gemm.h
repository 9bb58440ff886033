// f32 products for AVX2 and AVX-512. At a task's sizes BLAS spends much of its time packing both operands, and one
// that is older than the processor leaves its widest vectors unused.
#pragma once

#include <cstdint>

namespace braze {

template <class T>
struct Strided {
  T* at(int64_t row, int64_t column) const { return data + row * row_stride + column * column_stride; }
  Strided from(int64_t row, int64_t column) const { return {at(row, column), row_stride, column_stride}; }
  Strided transposed() const { return {data, column_stride, row_stride}; }

  T* data;
  int64_t row_stride;
  int64_t column_stride;
};

// c[m, n] = a[m, k] b[k, n]. An element's bits depend on neither m, n nor the vectors' width. False, with nothing done,
// if the processor has neither kind.
bool try_f32_gemm(int64_t m, int64_t n, int64_t k, Strided<const float> a, Strided<const float> b, Strided<float> c);

}  // namespace braze
