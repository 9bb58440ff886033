// Between numbers and the codes of support/small_float.h, on the host.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

#include "braze/support/small_float.h"

namespace braze {

template <int kBits>
float value_of_code(uint8_t code) {
  using Form = SmallFloat<kBits>;
  const int magnitude = code & (Form::kSign - 1);
  const float value = magnitude < Form::kFirstNormal
                          ? static_cast<float>(magnitude) * Form::kLeast
                          : std::bit_cast<float>((magnitude << Form::kShift) + Form::kRebias);
  return (code & Form::kSign) != 0 ? -value : value;
}

// To nearest, ties to even. It saturates.
inline uint8_t e4m3_code(float value) {
  using Form = SmallFloat<8>;
  const float magnitude = std::min(std::abs(value), Form::kHighest);
  const int bits = std::bit_cast<int>(magnitude) - Form::kRebias;
  const int normal = (bits + (1 << (Form::kShift - 1)) - 1 + (bits >> Form::kShift & 1)) >> Form::kShift;
  const int subnormal = std::bit_cast<int>(magnitude / Form::kLeast + 0x1p23F) - std::bit_cast<int>(0x1p23F);
  const int code = magnitude < Form::kFirstNormal * Form::kLeast ? subnormal : normal;
  return static_cast<uint8_t>(code | (std::signbit(value) ? Form::kSign : 0));
}

}  // namespace braze
