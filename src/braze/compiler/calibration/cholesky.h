// The Cholesky factor of a symmetric matrix, in blocks: A = L L^T.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace braze {

// LAPACK's would take one core, since OpenBLAS is set to one thread. This one's bits don't depend on the threads.
class Cholesky {
 public:
  static constexpr int64_t kBlock = 64;

  // Reads the lower triangle of `matrix`. Its pivots are known to be at least `floors`, and rounding can't lower them.
  Cholesky(std::vector<float> matrix, std::span<const float> floors, int threads);

  int64_t size() const { return size_; }
  // Valid up to the diagonal.
  const float* row(int64_t i) const { return lower_.data() + i * size_; }

  // Replaces B, [size, columns], by L^-1 B.
  void solve(float* b, int64_t columns) const;

 private:
  void factor_diagonal(int64_t first, std::span<const float> floors);
  const float* inverse_at(int64_t first) const { return inverses_.data() + first * kBlock; }

  int64_t size_;
  std::vector<float> lower_;
  std::vector<float> inverses_;  // of the blocks on the diagonal, each [kBlock, kBlock]
};

}  // namespace braze
