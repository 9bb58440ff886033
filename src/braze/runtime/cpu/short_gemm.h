// A product of few rows with a weight as it is stored. OpenBLAS copies the weight on every call, which then takes as
// long as the arithmetic. This copies only the rows.
#pragma once

#include <cstdint>

namespace braze {

// c[m, n] = a[m, k] b[n, k]^T. False, with nothing done, if OpenBLAS would be quicker.
bool try_short_gemm(int64_t m, int64_t n, int64_t k, const float* a, int64_t a_stride, const float* b, int64_t b_stride,
                    float* c, int64_t c_stride);

}  // namespace braze
