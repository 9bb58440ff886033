#include "braze/runtime/cpu/short_gemm.h"

#include <algorithm>
#include <cstring>

namespace braze {

#ifdef __x86_64__
namespace {

// Twelve sums of eight lanes, two vectors of rows and one weight fill AVX2's registers.
constexpr int64_t kRows = 16;
constexpr int64_t kColumns = 6;
constexpr int64_t kDepth = 384;  // so that the rows' copy stays in L1
using Lanes = float __attribute__((vector_size(32)));

struct Block {
  const Lanes* rows;  // [depth, kRows]
  int64_t height;
  int64_t depth;
  bool adds;
};

__attribute__((target("avx2,fma"))) void multiply_block(const Block& block, int64_t n, const float* b, int64_t b_stride,
                                                        float* c, int64_t c_stride) {
  for (int64_t first = 0; first < n; first += kColumns) {
    const float* columns[kColumns];
    for (int64_t j = 0; j < kColumns; ++j) columns[j] = b + std::min(first + j, n - 1) * b_stride;
    const float* next = b + std::min(first + kColumns, n - 1) * b_stride;
    Lanes sums[kColumns][2] = {};
    for (int64_t start = 0; start < block.depth; start += 16) {
      for (int64_t j = 0; j < kColumns; ++j) __builtin_prefetch(next + j * b_stride + start);
      for (int64_t i = start; i < std::min(start + 16, block.depth); ++i) {
#pragma GCC unroll 6
        for (int64_t j = 0; j < kColumns; ++j) {
          sums[j][0] += block.rows[2 * i] * columns[j][i];
          sums[j][1] += block.rows[2 * i + 1] * columns[j][i];
        }
      }
    }
    alignas(Lanes) float results[kColumns][kRows];
#pragma GCC unroll 6
    for (int64_t j = 0; j < kColumns; ++j) {
      std::memcpy(&results[j][0], &sums[j][0], sizeof(Lanes));
      std::memcpy(&results[j][kRows / 2], &sums[j][1], sizeof(Lanes));
    }
    for (int64_t j = 0; j < std::min(kColumns, n - first); ++j) {
      float* to = c + first + j;
      for (int64_t row = 0; row < block.height; ++row, to += c_stride) *to = results[j][row] + (block.adds ? *to : 0);
    }
  }
}

}  // namespace

bool try_short_gemm(int64_t m, int64_t n, int64_t k, const float* a, int64_t a_stride, const float* b, int64_t b_stride,
                    float* c, int64_t c_stride) {
  constexpr int64_t kMostRows = 32;
  if (m > kMostRows || k < kDepth / 4 || !__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma"))
    return false;
  for (int64_t start = 0; start < k; start += kDepth) {
    for (int64_t top = 0; top < m; top += kRows) {
      Lanes rows[2 * kDepth] __attribute__((aligned(32)));
      const Block block{rows, std::min(kRows, m - top), std::min(kDepth, k - start), start > 0};
      for (int64_t row = 0; row < kRows; ++row) {
        const float* from = a + std::min(top + row, m - 1) * a_stride + start;
        for (int64_t i = 0; i < block.depth; ++i) rows[2 * i + row / 8][row % 8] = from[i];
      }
      multiply_block(block, n, b + start, b_stride, c + top * c_stride, c_stride);
    }
  }
  return true;
}
#else
bool try_short_gemm(int64_t, int64_t, int64_t, const float*, int64_t, const float*, int64_t, float*, int64_t) {
  return false;
}
#endif

}  // namespace braze
