#include "braze/compiler/calibration/cholesky.h"

#include <algorithm>
#include <cmath>

#include "braze/runtime/cpu/openblas.h"
#include "braze/support/arithmetic.h"
#include "braze/support/parallel.h"

namespace braze {

// Left-looking, so that each block is written once, after one long product.
Cholesky::Cholesky(std::vector<float> matrix, std::span<const float> floors, int threads)
    : size_(std::ssize(floors)), lower_(std::move(matrix)), inverses_(round_up(size_, kBlock) * kBlock) {
  constexpr int64_t kTaskRows = 256;
  const HostGemm<float> gemm = openblas_services().gemm_f32;
  ThreadPool pool(threads);
  for (int64_t first = 0; first < size_; first += kBlock) {
    const int64_t width = std::min(kBlock, size_ - first);
    // So many rows of this block's columns, less what the earlier columns explain.
    const auto remainder = [&](int64_t top, int64_t height) {
      std::vector<float> rest(height * width);
      if (first > 0) gemm(false, true, height, width, first, row(top), size_, row(first), size_, rest.data(), width);
      for (int64_t i = 0; i < height; ++i) {
        for (int64_t j = 0; j < width; ++j) rest[i * width + j] = row(top + i)[first + j] - rest[i * width + j];
      }
      return rest;
    };
    const std::vector<float> corner = remainder(first, width);
    for (int64_t i = 0; i < width; ++i) std::copy_n(&corner[i * width], width, &lower_[(first + i) * size_ + first]);
    factor_diagonal(first, floors);
    pool.run(ceil_divide(size_ - first - width, kTaskRows), [&](int64_t task) {
      const int64_t top = first + width + task * kTaskRows;
      const int64_t height = std::min(kTaskRows, size_ - top);
      gemm(false, true, height, width, width, remainder(top, height).data(), width, inverse_at(first), kBlock,
           &lower_[top * size_ + first], size_);
    });
  }
}

void Cholesky::factor_diagonal(int64_t first, std::span<const float> floors) {
  const int64_t width = std::min(kBlock, size_ - first);
  const auto at = [&](int64_t i, int64_t j) -> float& { return lower_[(first + i) * size_ + first + j]; };
  float* const inverse = &inverses_[first * kBlock];
  for (int64_t i = 0; i < width; ++i) {
    for (int64_t j = 0; j <= i; ++j) {
      double rest = at(i, j);
      for (int64_t k = 0; k < j; ++k) rest -= double{at(i, k)} * at(j, k);
      at(i, j) = static_cast<float>(j < i ? rest / at(j, j) : std::sqrt(std::max<double>(rest, floors[first + i])));
    }
    for (int64_t j = 0; j <= i; ++j) {
      double rest = j == i ? 1 : 0;
      for (int64_t k = j; k < i; ++k) rest -= double{at(i, k)} * inverse[k * kBlock + j];
      inverse[i * kBlock + j] = static_cast<float>(rest / at(i, i));
    }
  }
}

void Cholesky::solve(float* b, int64_t columns) const {
  const HostGemm<float> gemm = openblas_services().gemm_f32;
  std::vector<float> rest(kBlock * columns);
  for (int64_t first = 0; first < size_; first += kBlock) {
    const int64_t height = std::min(kBlock, size_ - first);
    float* const block = b + first * columns;
    if (first > 0) gemm(false, false, height, columns, first, row(first), size_, b, columns, rest.data(), columns);
    for (int64_t i = 0; i < height * columns; ++i) rest[i] = block[i] - rest[i];
    gemm(false, false, height, columns, height, inverse_at(first), kBlock, rest.data(), columns, block, columns);
  }
}

}  // namespace braze
