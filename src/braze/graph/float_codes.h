// The values of the codes of support/small_float.h, on the host.
#pragma once

#include <bit>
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

}  // namespace braze
