// The narrow float types, as storage. Generated CPU kernels include this file too, so it includes no system header.
#pragma once

#include "braze/support/small_float.h"

namespace braze {

struct f16 {
  unsigned short bits;
};

struct bf16 {
  unsigned short bits;
};

struct e4m3 {
  unsigned char bits;
};

inline float widen(bf16 x) { return __builtin_bit_cast(float, static_cast<unsigned>(x.bits) << 16); }

inline float widen(f16 x) {
  const unsigned sign = (x.bits & 0x8000U) << 16;
  const unsigned shifted = (x.bits & 0x7FFFU) << 13;
  // Multiplying by 2^112 rebiases the exponent, and normalises subnormals on the way.
  const auto finite = __builtin_bit_cast(unsigned, __builtin_bit_cast(float, shifted) * 0x1p112F);
  return __builtin_bit_cast(float, sign | (shifted >= 0x0F800000U ? shifted | 0x7F800000U : finite));
}

inline float widen(e4m3 x) {
  using Form = SmallFloat<8>;
  const int magnitude = x.bits % Form::kSign;
  const int normal = magnitude == Form::kSign - 1 ? 0x7FC00000 : (magnitude << Form::kShift) + Form::kRebias;
  const int subnormal = __builtin_bit_cast(int, static_cast<float>(magnitude) * Form::kLeast);
  const auto sign = static_cast<unsigned>(x.bits - magnitude) << 24;
  return __builtin_bit_cast(float, sign | static_cast<unsigned>(magnitude < Form::kFirstNormal ? subnormal : normal));
}

// All round to nearest, ties to even.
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

// An outlier saturates. A NaN stays one, so that a fault shows.
inline e4m3 to_e4m3(float x) {
  using Form = SmallFloat<8>;
  const float magnitude = __builtin_fabsf(x) < Form::kHighest ? __builtin_fabsf(x) : Form::kHighest;
  const int bits = __builtin_bit_cast(int, magnitude) - Form::kRebias;
  const int normal = (bits + (1 << (Form::kShift - 1)) - 1 + (bits >> Form::kShift & 1)) >> Form::kShift;
  const int subnormal = __builtin_bit_cast(int, magnitude / Form::kLeast + 0x1p23F) - __builtin_bit_cast(int, 0x1p23F);
  const int finite = magnitude < Form::kFirstNormal * Form::kLeast ? subnormal : normal;
  const int sign = __builtin_bit_cast(int, x) < 0 ? Form::kSign : 0;
  return {static_cast<unsigned char>(__builtin_isnan(x) ? Form::kSign - 1 : sign | finite)};
}

}  // namespace braze
