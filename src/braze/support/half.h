// The two 16-bit float types, as storage. Generated CPU kernels include this file too, so it includes nothing.
#pragma once

namespace braze {

struct f16 {
  unsigned short bits;
};

struct bf16 {
  unsigned short bits;
};

inline float widen(bf16 x) { return __builtin_bit_cast(float, static_cast<unsigned>(x.bits) << 16); }

inline float widen(f16 x) {
  const unsigned sign = (x.bits & 0x8000U) << 16;
  const unsigned shifted = (x.bits & 0x7FFFU) << 13;
  // Multiplying by 2^112 rebiases the exponent, and normalises subnormals on the way.
  const auto finite = __builtin_bit_cast(unsigned, __builtin_bit_cast(float, shifted) * 0x1p112F);
  return __builtin_bit_cast(float, sign | (shifted >= 0x0F800000U ? shifted | 0x7F800000U : finite));
}

// Both round to nearest, ties to even.
inline bf16 to_bf16(float x) {
  const auto bits = __builtin_bit_cast(unsigned, x);
  const bool is_nan = (bits & 0x7FFFFFFFU) > 0x7F800000U;
  return {static_cast<unsigned short>((is_nan ? bits | 0x400000U : bits + 0x7FFFU + (bits >> 16 & 1U)) >> 16)};
}

inline f16 to_f16(float x) {
  const auto bits = __builtin_bit_cast(unsigned, x);
  const unsigned magnitude = bits & 0x7FFFFFFFU;
  // Adding 0.5 makes the float unit round at 2^-24, the spacing of f16's subnormals.
  const unsigned subnormal = __builtin_bit_cast(unsigned, __builtin_bit_cast(float, magnitude) + 0.5F) - 0x3F000000U;
  const unsigned normal = (magnitude - 0x38000000U + 0xFFFU + (magnitude >> 13 & 1U)) >> 13;
  const unsigned special = magnitude > 0x7F800000U ? 0x7E00U : 0x7C00U;
  const unsigned finite = magnitude < 0x38800000U ? subnormal : normal;
  return {static_cast<unsigned short>((bits >> 16 & 0x8000U) | (magnitude >= 0x47800000U ? special : finite))};
}

}  // namespace braze
