// The values that one group's codes stand for. docs/internals/frontends.md has the formulas.
#pragma once

#include <algorithm>
#include <bit>

#include "braze/passes/quantize_matrix.h"
#include "braze/support/half.h"

namespace braze {

// Of a group's elements and 0. An end is NaN if an element is.
struct GroupRange {
  float lowest = 0;
  float highest = 0;
};

// Adding it rounds to a whole number, ties to even, in the low bits. Unlike a call, that vectorises.
constexpr float kRounder = 0x1.8p23F;

struct Grid {
  float scale = 1;
  int zero = 0;
  int highest_code = 0;  // 0: the codes are E4M3's

  // For a value in units of the scale.
  int code(float steps) const {
    const int whole = std::bit_cast<int>(steps + kRounder) - std::bit_cast<int>(kRounder);
    return std::min(std::max(whole + zero, 0), highest_code);
  }
  // The same as the value that its code stands for.
  float rounded(float steps) const {
    return highest_code == 0 ? widen(to_e4m3(steps)) : static_cast<float>(code(steps) - zero);
  }
};

WeightFormat format_of(const QuantizeMode& mode, int64_t depth);
DType scale_type(const QuantizeMode& mode, DType activations);

// A scale as `dtype` will hold it. It is never 0, nor so far among the subnormals that rounding it would clip weights.
float stored_scale(double exact, DType dtype);

Grid fit_grid(const GroupRange& range, const QuantizeMode& mode, DType scales);

// The same, but it fails, naming the weight, unless the range is finite in the activations' type, once rounded too.
Grid checked_grid(const GroupRange& range, const QuantizeMode& mode, DType activations, std::string_view weight);

}  // namespace braze
