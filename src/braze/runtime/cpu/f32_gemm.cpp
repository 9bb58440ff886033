// A panel of b's columns is copied so that each of its rows is a few vectors, and a's elements are broadcast from where
// they lie. With few rows the operands change places, so that the weights aren't copied.
#include "braze/runtime/cpu/f32_gemm.h"

#include <algorithm>
#include <cstring>
#include <vector>

namespace braze {

#ifdef __x86_64__
namespace {

// So that each is built for its caller's instruction set.
#define BRAZE_INLINED inline __attribute__((always_inline))

constexpr int64_t kDepth = 384;  // of a panel
constexpr int64_t kWidestPanel = 64;
constexpr int64_t kLineFloats = 16;

using Four = float __attribute__((vector_size(16)));
using Eight = float __attribute__((vector_size(32)));
using Sixteen = float __attribute__((vector_size(64)));

struct Product {
  int64_t m, n, k;
  Strided<const float> a, b;
  Strided<float> c;
  bool adds = false;
};

// Four rows of eight columns, each of which is contiguous.
BRAZE_INLINED void transpose_block(const float* from, int64_t from_stride, float* to, int64_t to_stride) {
  Eight pairs[4];
  for (int i = 0; i < 4; ++i) {
    Four low, high;
    std::memcpy(&low, from + i * from_stride, sizeof low);
    std::memcpy(&high, from + (i + 4) * from_stride, sizeof high);
    pairs[i] = __builtin_shufflevector(low, high, 0, 1, 2, 3, 4, 5, 6, 7);
  }
  Eight zipped[4];
  for (int i = 0; i < 4; i += 2) {
    zipped[i] = __builtin_shufflevector(pairs[i], pairs[i + 1], 0, 8, 1, 9, 4, 12, 5, 13);
    zipped[i + 1] = __builtin_shufflevector(pairs[i], pairs[i + 1], 2, 10, 3, 11, 6, 14, 7, 15);
  }
  for (int i = 0; i < 2; ++i, to += 2 * to_stride) {
    const Eight even = __builtin_shufflevector(zipped[i], zipped[i + 2], 0, 1, 8, 9, 4, 5, 12, 13);
    const Eight odd = __builtin_shufflevector(zipped[i], zipped[i + 2], 2, 3, 10, 11, 6, 7, 14, 15);
    std::memcpy(to, &even, sizeof even);
    std::memcpy(to + to_stride, &odd, sizeof odd);
  }
}

// As [k, kWidth], with zeros past column n.
template <int64_t kWidth>
BRAZE_INLINED void copy_panel(const Product& product, float* panel) {
  const auto& [m, n, k, a, b, c, adds] = product;
  if (b.column_stride == 1 && n == kWidth) {
    for (int64_t i = 0; i < k; ++i) std::memcpy(panel + i * kWidth, b.at(i, 0), kWidth * sizeof(float));
    return;
  }
  for (int64_t first = 0; first < kWidth; first += 8) {
    int64_t i = 0;
    for (; b.row_stride == 1 && first + 8 <= n && i + 4 <= k; i += 4) {
      transpose_block(b.at(i, first), b.column_stride, panel + i * kWidth + first, kWidth);
    }
    for (; i < k; ++i) {
      for (int64_t j = first; j < first + 8; ++j) panel[i * kWidth + j] = j < n ? *b.at(i, j) : 0;
    }
  }
}

// kHeight x kVectors sums, which with one row of the panel fill the registers.
template <class Vector, int64_t kVectors, int64_t kHeight>
struct Tile {
  static constexpr int64_t kLanes = sizeof(Vector) / sizeof(float);
  static constexpr int64_t kWidth = kVectors * kLanes;

  static BRAZE_INLINED void multiply(const Product& product, const float* panel, int64_t top) {
    const auto& [m, n, k, a, b, c, adds] = product;
    const float* rows[kHeight];
    for (int64_t row = 0; row < kHeight; ++row) rows[row] = a.at(std::min(top + row, m - 1), 0);
    const float* next = a.at(std::min(top + kHeight, m - 1), 0);
    Vector sums[kHeight][kVectors] = {};
    for (int64_t start = 0; start < k; start += kLineFloats) {
      for (int64_t row = 0; row < kHeight; ++row) __builtin_prefetch(next + row * a.row_stride + start);
      for (int64_t i = start, end = std::min(start + kLineFloats, k); i < end; ++i) {
        const auto* columns = reinterpret_cast<const Vector*>(panel + i * kWidth);
#pragma GCC unroll 16
        for (int64_t row = 0; row < kHeight; ++row) {
          for (int64_t v = 0; v < kVectors; ++v) sums[row][v] += rows[row][i] * columns[v];
        }
      }
    }
    Vector results[kHeight][kVectors];
#pragma GCC unroll 16
    for (int64_t row = 0; row < kHeight; ++row) {
      for (int64_t v = 0; v < kVectors; ++v) results[row][v] = sums[row][v];
    }
    for (int64_t row = 0; row < std::min(kHeight, m - top); ++row) store(product, results[row], top + row);
  }

  static BRAZE_INLINED void store(const Product& product, const Vector* sums, int64_t row) {
    float* to = product.c.at(row, 0);
    if (product.c.column_stride != 1 || product.n < kWidth) {
      for (int64_t j = 0; j < product.n; ++j, to += product.c.column_stride) {
        *to = sums[j / kLanes][j % kLanes] + (product.adds ? *to : 0);
      }
      return;
    }
    for (int64_t v = 0; v < kVectors; ++v, to += kLanes) {
      Vector total = {};
      if (product.adds) std::memcpy(&total, to, sizeof total);
      total += sums[v];
      std::memcpy(to, &total, sizeof total);
    }
  }

  // For n up to kWidth and k up to kDepth.
  static BRAZE_INLINED void multiply_panel(const Product& product, float* panel) {
    copy_panel<kWidth>(product, panel);
    for (int64_t top = 0; top < product.m; top += kHeight) multiply(product, panel, top);
  }
};

template <class T>
__attribute__((target("avx512f,fma"))) void with_avx512(const Product& product, float* panel) {
  T::multiply_panel(product, panel);
}

__attribute__((target("avx2,fma"))) void with_avx2(const Product& product, float* panel) {
  Tile<Eight, 2, 6>::multiply_panel(product, panel);
}

void multiply_by_panels(const Product& whole) {
  struct alignas(sizeof(Sixteen)) Row {
    float values[kWidestPanel];
  };
  thread_local std::vector<Row> panel(kDepth);
  const bool has_avx512 = __builtin_cpu_supports("avx512f");
  const int64_t widest = has_avx512 ? kWidestPanel : 16;
  for (int64_t left = 0; left < whole.n; left += widest) {
    const int64_t width = std::min(widest, whole.n - left);
    const auto multiply = !has_avx512   ? with_avx2
                          : width <= 16 ? with_avx512<Tile<Sixteen, 1, 8>>
                          : width <= 32 ? with_avx512<Tile<Sixteen, 2, 8>>
                                        : with_avx512<Tile<Sixteen, 4, 6>>;
    for (int64_t start = 0; start < whole.k; start += kDepth) {
      multiply({whole.m, width, std::min(kDepth, whole.k - start), whole.a.from(0, start), whole.b.from(start, left),
                whole.c.from(0, left), start > 0},
               panel.front().values);
    }
  }
}

}  // namespace

bool try_f32_gemm(int64_t m, int64_t n, int64_t k, Strided<const float> a, Strided<const float> b, Strided<float> c) {
  constexpr int64_t kFewRows = 32;
  if (k == 0 || a.column_stride != 1 || !__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return false;
  if (m <= kFewRows && m < n && k >= kDepth / 4 && b.row_stride == 1) {
    multiply_by_panels({n, m, k, b.transposed(), a.transposed(), c.transposed()});
  } else {
    multiply_by_panels({m, n, k, a, b, c});
  }
  return true;
}
#else
bool try_f32_gemm(int64_t, int64_t, int64_t, Strided<const float>, Strided<const float>, Strided<float>) {
  return false;
}
#endif

}  // namespace braze
