// Element types.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace braze {

// E4M3 is the FP8 that the compiler makes. No input or output has it.
enum class DType : uint8_t { kBool, kI8, kU8, kI16, kU16, kI32, kU32, kI64, kU64, kF16, kBF16, kF32, kF64, kE4M3 };

// "bool", "i64", "f16", "bf16" and so on.
std::string_view name_of(DType dtype);
std::optional<DType> dtype_named(std::string_view name);
int64_t size_of(DType dtype);

constexpr bool is_float(DType dtype) { return dtype >= DType::kF16; }
constexpr bool is_half(DType dtype) { return dtype == DType::kF16 || dtype == DType::kBF16; }
constexpr bool is_narrow(DType dtype) { return is_half(dtype) || dtype == DType::kE4M3; }
constexpr bool is_integer(DType dtype) { return dtype != DType::kBool && !is_float(dtype); }
constexpr bool is_unsigned(DType dtype) {
  return dtype == DType::kU8 || dtype == DType::kU16 || dtype == DType::kU32 || dtype == DType::kU64;
}

// The type that arithmetic on `dtype` is done in: narrow floats are only a way to store.
constexpr DType compute_type(DType dtype) { return is_narrow(dtype) ? DType::kF32 : dtype; }

// The range of an integer type or of bool, clamped to int64.
int64_t lowest_integer(DType dtype);
int64_t highest_integer(DType dtype);

// The largest finite value of a float type.
double highest_float(DType dtype);

}  // namespace braze
