// The Cholesky factor of a symmetric matrix, in blocks: A + diag(damping) = L L^T.
#pragma once

#include <span>
#include <vector>

#include "braze/compiler/calibration/algebra.h"

namespace braze {

// The products run on the device. Only the blocks on the diagonal are factored on the host.
class Cholesky {
 public:
  static constexpr int64_t kBlock = 64;

  // `matrix` has no negative eigenvalue, so the pivots are at least `damping`, and rounding can't lower them.
  Cholesky(const DeviceTensor& matrix, std::span<const float> damping, Algebra& algebra);

  int64_t size() const { return upper_.extents[0]; }
  // L^T, valid right of the blocks on the diagonal.
  const DeviceTensor& upper() const { return upper_; }
  // Of L, within a block on the diagonal.
  float at(int64_t i, int64_t j) const { return corners_[i * kBlock + j % kBlock]; }
  float pivot(int64_t i) const { return at(i, i); }

  // L^-1 B
  DeviceTensor solve(const DeviceTensor& b) const;

 private:
  using BlockVisitor = std::function<void(int64_t first, const DeviceTensor& rest)>;
  // `visit` sees each block of B's rows, less what the earlier ones explain, before its corner is needed.
  void substitute(const DeviceTensor& b, const DeviceTensor& result, const BlockVisitor& visit) const;
  // Returns the inverse of the corner's factor.
  Tensor factor_corner(int64_t first, const Tensor& corner, std::span<const float> damping);
  DeviceTensor inverse_at(int64_t first) const;

  Algebra& algebra_;
  DeviceTensor upper_;
  DeviceTensor inverses_;
  std::vector<float> corners_;
};

}  // namespace braze
