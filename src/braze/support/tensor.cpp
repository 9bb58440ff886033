#include "braze/support/tensor.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>

#include "braze/support/arithmetic.h"

namespace braze {

int64_t element_count(std::span<const int64_t> extents) {
  int64_t count = 1;
  for (const int64_t extent : extents) {
    if (extent < 0) fail("a tensor has the negative extent {}", extent);
    count = checked_multiply(count, extent);
  }
  return count;
}

Tensor::Tensor(DType dtype, Extents extents)
    : dtype_(dtype), extents_(std::move(extents)), size_(element_count(extents_)) {
  // A weight's copy is written once, and faulting in its small pages would take longer than that.
  constexpr int64_t kHugePage = 2 << 20;
  const int64_t wanted = checked_multiply(size_, size_of(dtype));
  const int64_t alignment = wanted >= 16 * kHugePage ? kHugePage : 64;
  const int64_t bytes = checked_add(wanted, alignment) / alignment * alignment;
  void* memory = std::aligned_alloc(static_cast<size_t>(alignment), static_cast<size_t>(bytes));
  if (memory == nullptr) fail("out of host memory: a tensor needs {} bytes", bytes);
  if (alignment == kHugePage) madvise(memory, static_cast<size_t>(bytes), MADV_HUGEPAGE);
  data_ = memory;
  owner_ = std::shared_ptr<void>(memory, std::free);
}

Tensor::Tensor(DType dtype, Extents extents, const void* data, std::shared_ptr<const void> owner)
    : dtype_(dtype),
      extents_(std::move(extents)),
      size_(element_count(extents_)),
      data_(data),
      owner_(std::move(owner)) {}

Tensor Tensor::from_doubles(DType dtype, Extents extents, std::span<const double> values) {
  BRAZE_ASSERT(element_count(extents) == std::ssize(values));
  return Tensor(DType::kF64, std::move(extents), values.data(), nullptr).cast(dtype);
}

Tensor Tensor::from_integers(DType dtype, Extents extents, std::span<const int64_t> values) {
  BRAZE_ASSERT(element_count(extents) == std::ssize(values));
  return Tensor(DType::kI64, std::move(extents), values.data(), nullptr).cast(dtype);
}

double Tensor::double_at(int64_t index) const {
  return visit_dtype(dtype_, [&]<class T>(T) { return convert_element<double>(data<T>()[index]); });
}

int64_t Tensor::integer_at(int64_t index) const {
  return visit_dtype(dtype_, [&]<class T>(T) { return convert_element<int64_t>(data<T>()[index]); });
}

Tensor Tensor::reshaped(Extents extents) const {
  BRAZE_ASSERT(element_count(extents) == size_);
  return {dtype_, std::move(extents), data_, owner_};
}

Tensor Tensor::rows(int64_t first, int64_t count) const {
  BRAZE_ASSERT(extents_.size() == 2 && first >= 0 && first + count <= extents_[0]);
  return {dtype_, {count, extents_[1]}, data() + first * extents_[1] * size_of(dtype_), owner_};
}

Tensor Tensor::cast(DType dtype) const {
  Tensor result(dtype, extents_);
  visit_dtype(dtype_, [&]<class From>(From) {
    visit_dtype(dtype, [&]<class To>(To) {
      const From* from = data<From>();
      To* to = result.mutable_data<To>();
      for (int64_t i = 0, count = size_; i < count; ++i) to[i] = convert_element<To>(from[i]);
    });
  });
  return result;
}

Tensor stacked_rows(std::span<const Tensor> parts, int64_t width) {
  int64_t rows = 0;
  for (const Tensor& part : parts) rows += part.size() / width;
  if (parts.size() == 1) return parts.front().reshaped({rows, width});
  Tensor whole(parts.front().dtype(), {rows, width});
  std::byte* next = whole.mutable_data();
  for (const Tensor& part : parts) next = std::copy_n(part.data(), part.byte_size(), next);
  return whole;
}

}  // namespace braze
