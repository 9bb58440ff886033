#include "braze/passes/grid.h"

#include <cmath>

#include "braze/support/text.h"

namespace braze {

WeightFormat format_of(const QuantizeMode& mode, int64_t depth) {
  if (mode.group == 0) return {mode.bits, depth, Zeros::kMiddle, mode.is_float};
  return {mode.bits, std::min(mode.group, depth), Zeros::kWhole};
}

DType scale_type(const QuantizeMode& mode, DType activations) {
  return mode.group > 0 && !is_half(activations) ? DType::kBF16 : activations;
}

float stored_scale(double exact, DType dtype) {
  const float scale = std::max(static_cast<float>(exact), dtype == DType::kF16 ? 0x1p-20F : 0x1p-126F);
  return dtype == DType::kF16 ? widen(to_f16(scale)) : dtype == DType::kBF16 ? widen(to_bf16(scale)) : scale;
}

Grid fit_grid(const GroupRange& range, const QuantizeMode& mode, DType scales) {
  const int highest_code = (1 << mode.bits) - 1;
  if (mode.group > 0) {
    const float scale = stored_scale((double{range.highest} - range.lowest) / highest_code, scales);
    return {scale, Grid{scale, 0, highest_code}.code(-range.lowest / scale), highest_code};
  }
  const double magnitude = std::max(range.highest, -range.lowest);
  if (mode.is_float) return {stored_scale(magnitude / SmallFloat<8>::kHighest, scales)};
  const double scale = mode.bits == 4 ? std::max(magnitude, 1e-4) / 8 : magnitude / 127;
  return {stored_scale(scale, scales), 1 << (mode.bits - 1), highest_code};
}

Grid checked_grid(const GroupRange& range, const QuantizeMode& mode, DType activations, std::string_view weight) {
  for (const float end : {range.lowest, range.highest}) {
    if (!std::isfinite(end)) {
      fail("the weight {} holds {}, so it can't be quantized. The model is damaged: download or export it again.",
           in_quotes(weight), std::isnan(end) ? "a NaN" : "an infinity");
    }
    if (std::abs(end) > highest_float(activations)) {
      fail("the weight {} holds {:g}, which overflows {}. Use a wider --precision, or give that name to --keep-f32.",
           in_quotes(weight), end, name_of(activations));
    }
  }
  // Rounding can move an end outwards, and kernels form the weights in the activations' type.
  const Grid grid = fit_grid(range, mode, scale_type(mode, activations));
  for (const float end : {range.lowest, range.highest}) {
    const double rounded = grid.rounded(end / grid.scale) * double{grid.scale};
    if (std::abs(rounded) > highest_float(activations)) {
      fail("the weight {} holds {:g}, which overflows {} once it is quantized. Give that name to --keep-f32.",
           in_quotes(weight), end, name_of(activations));
    }
  }
  return grid;
}

}  // namespace braze
