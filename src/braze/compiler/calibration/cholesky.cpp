#include "braze/compiler/calibration/cholesky.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace braze {

// L^T is L^-1 times the matrix, so factoring is a substitution that finds each corner on its way.
Cholesky::Cholesky(const DeviceTensor& matrix, std::span<const float> damping, Algebra& algebra)
    : algebra_(algebra),
      upper_(algebra.device().allocate(DType::kF32, matrix.extents)),
      inverses_(algebra.device().allocate(DType::kF32, {size(), kBlock})),
      corners_(size() * kBlock) {
  LocalDevice& device = algebra.device();
  Tensor counting(DType::kI32, {size()});
  std::iota(counting.mutable_data<int32_t>(), counting.mutable_data<int32_t>() + size(), 0);
  const DeviceTensor columns = device.upload(counting);
  const DeviceTensor room = device.allocate(DType::kF32, {kBlock, kBlock});
  substitute(matrix, upper_, [&](int64_t first, const DeviceTensor& rest) {
    const int64_t width = rest.extents[0];
    const DeviceTensor corner = room.part(0, {width, width});
    algebra.take_columns(rest, columns.part(first, {width}), corner);
    device.upload(factor_corner(first, device.download(corner), damping), inverse_at(first));
  });
}

DeviceTensor Cholesky::solve(const DeviceTensor& b) const {
  DeviceTensor result = algebra_.device().allocate(DType::kF32, b.extents);
  substitute(b, result, {});
  return result;
}

// Left-looking, so that each block is written once, after one long product.
void Cholesky::substitute(const DeviceTensor& b, const DeviceTensor& result, const BlockVisitor& visit) const {
  const DeviceTensor room = algebra_.device().allocate(DType::kF32, {kBlock, b.extents[1]});
  for (int64_t first = 0; first < size(); first += kBlock) {
    const int64_t height = std::min(kBlock, size() - first);
    const DeviceTensor block = b.rows(first, height);
    const DeviceTensor rest = first == 0 ? block : room.rows(0, height);
    if (first > 0) algebra_.subtract_earlier(block, upper_.rows(0, first), result.rows(0, first), rest);
    if (visit) visit(first, rest);
    algebra_.multiply(inverse_at(first), rest, result.rows(first, height));
  }
}

Tensor Cholesky::factor_corner(int64_t first, const Tensor& corner, std::span<const float> damping) {
  const int64_t width = corner.extents()[0];
  const auto lower = [&](int64_t i, int64_t j) -> float& { return corners_[(first + i) * kBlock + j]; };
  Tensor result(DType::kF32, corner.extents());
  auto* const inverse = result.mutable_data<float>();
  for (int64_t i = 0; i < width; ++i) {
    for (int64_t j = 0; j <= i; ++j) {
      double rest = corner.data<float>()[i * width + j];
      for (int64_t k = 0; k < j; ++k) rest -= double{lower(i, k)} * lower(j, k);
      lower(i, j) =
          static_cast<float>(j < i ? rest / lower(j, j) : std::sqrt(std::max(rest, 0.0) + damping[first + i]));
    }
    for (int64_t j = 0; j < width; ++j) {
      double rest = j == i ? 1 : 0;
      for (int64_t k = j; k < i; ++k) rest -= double{lower(i, k)} * inverse[k * width + j];
      inverse[i * width + j] = static_cast<float>(rest / lower(i, i));
    }
  }
  return result;
}

DeviceTensor Cholesky::inverse_at(int64_t first) const {
  const int64_t width = std::min(kBlock, size() - first);
  return inverses_.part(first * kBlock, {width, width});
}

}  // namespace braze
