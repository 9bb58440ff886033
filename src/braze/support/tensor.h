// A dense, row-major tensor in host memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <type_traits>
#include <vector>

#include "braze/support/dtype.h"
#include "braze/support/error.h"
#include "braze/support/half.h"

namespace braze {

using Extents = std::vector<int64_t>;

// Fails on a negative extent and on overflow.
int64_t element_count(std::span<const int64_t> extents);

// Copies share their bytes.
class Tensor {
 public:
  Tensor() = default;
  // Uninitialised, and aligned to 64 bytes.
  Tensor(DType dtype, Extents extents);
  // Over bytes that `owner` keeps alive. They must be aligned to the element's size.
  Tensor(DType dtype, Extents extents, const void* data, std::shared_ptr<const void> owner);

  static Tensor from_doubles(DType dtype, Extents extents, std::span<const double> values);
  static Tensor from_integers(DType dtype, Extents extents, std::span<const int64_t> values);

  DType dtype() const { return dtype_; }
  const Extents& extents() const { return extents_; }
  int64_t size() const { return size_; }
  int64_t byte_size() const { return size_ * size_of(dtype_); }

  template <class T = std::byte>
  const T* data() const {
    return static_cast<const T*>(data_);
  }
  // Only for a tensor that the caller allocated.
  template <class T = std::byte>
  T* mutable_data() {
    return static_cast<T*>(const_cast<void*>(data_));
  }
  std::span<const std::byte> bytes() const { return {data(), static_cast<size_t>(byte_size())}; }

  double double_at(int64_t index) const;
  int64_t integer_at(int64_t index) const;

  Tensor reshaped(Extents extents) const;
  // Of a matrix, with which they share their bytes.
  Tensor rows(int64_t first, int64_t count) const;
  // Converts as a Cast does: floats round to nearest, and integers wrap.
  Tensor cast(DType dtype) const;

 private:
  DType dtype_ = DType::kF32;
  Extents extents_{0};
  int64_t size_ = 0;
  const void* data_ = nullptr;
  std::shared_ptr<const void> owner_;
};

// The elements of all the parts, which have one type, as a matrix of rows of `width`.
Tensor stacked_rows(std::span<const Tensor> parts, int64_t width);

// Calls `visitor` with a value of the C++ type that stores `dtype`.
template <class Visitor>
decltype(auto) visit_dtype(DType dtype, Visitor&& visitor) {
  switch (dtype) {
    // clang-format off
    case DType::kBool: return visitor(bool{});
    case DType::kI8: return visitor(int8_t{});
    case DType::kU8: return visitor(uint8_t{});
    case DType::kI16: return visitor(int16_t{});
    case DType::kU16: return visitor(uint16_t{});
    case DType::kI32: return visitor(int32_t{});
    case DType::kU32: return visitor(uint32_t{});
    case DType::kI64: return visitor(int64_t{});
    case DType::kU64: return visitor(uint64_t{});
    case DType::kF16: return visitor(f16{});
    case DType::kBF16: return visitor(bf16{});
    case DType::kF32: return visitor(float{});
    case DType::kF64: return visitor(double{});
    case DType::kE4M3: return visitor(e4m3{});
      // clang-format on
  }
  internal_error("unknown element type {}", static_cast<int>(dtype));
}

// Converts between any two storage types.
template <class To, class From>
To convert_element(From value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (std::is_class_v<From>) {
    return convert_element<To>(widen(value));
  } else if constexpr (std::is_same_v<To, f16>) {
    return to_f16(static_cast<float>(value));
  } else if constexpr (std::is_same_v<To, bf16>) {
    return to_bf16(static_cast<float>(value));
  } else if constexpr (std::is_same_v<To, e4m3>) {
    return to_e4m3(static_cast<float>(value));
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To> && !std::is_same_v<To, bool>) {
    // C++ leaves an out-of-range conversion undefined. Generated kernels use the same rule as this.
    if (std::is_same_v<To, uint64_t> && value >= 0x1p63 && value < 0x1p64) return static_cast<To>(value);
    return static_cast<To>(value >= -0x1p63 && value < 0x1p63 ? static_cast<int64_t>(value) : INT64_MIN);
  } else {
    return static_cast<To>(value);  // NOLINT(bugprone-signed-char-misuse): int8_t is a number here
  }
}

}  // namespace braze
