#include "braze/compiler/calibration/rounding.h"

#include <algorithm>

#include "braze/support/arithmetic.h"

namespace braze {

Tensor Rounding::plain_codes() const {
  if (format.bits == 8) return codes;
  Tensor plain(DType::kU8, {codes.extents()[0], depth});
  for (int64_t n = 0; n < plain.extents()[0]; ++n) {
    const uint8_t* from = codes.data<uint8_t>() + n * codes.extents()[1];
    for (int64_t k = 0; k < depth; ++k) plain.mutable_data<uint8_t>()[n * depth + k] = from[k / 2] >> k % 2 * 4 & 0xF;
  }
  return plain;
}

Tensor Rounding::dequantized(std::span<const float> factors) const {
  const Tensor plain = plain_codes();
  const int64_t groups = scales.extents()[1];
  Tensor floats(DType::kF32, plain.extents());
  for (int64_t at = 0; at < scales.size(); ++at) {
    const auto scale = static_cast<float>(scales.double_at(at));
    const int zero = zeros.data<uint8_t>()[at];
    const int64_t first = at % groups * format.group;
    const uint8_t* from = plain.data<uint8_t>() + at / groups * depth;
    float* to = floats.mutable_data<float>() + at / groups * depth;
    const int64_t end = std::min(first + format.group, depth);
    for (int64_t k = first; k < end; ++k) to[k] = static_cast<float>(from[k] - zero) * scale;
    for (int64_t k = first; k < end && !factors.empty(); ++k) to[k] /= factors[k];
  }
  return floats;
}

QuantizedMatrix matrix_of(const Rounding& rounding, const std::string& name) {
  const auto produce = [rounding] { return rounding.plain_codes(); };
  return {rounding.format, Constant::deferred(DType::kU8, {rounding.codes.extents()[0], rounding.depth}, produce, name),
          Constant::from_tensor(rounding.scales, name),
          rounding.format.zeros == Zeros::kWhole ? Constant::from_tensor(rounding.zeros, name) : nullptr,
          rounding.error};
}

Rounding rounding_of(const QuantizedMatrix& weight) {
  Tensor zeros = weight.zeros ? weight.zeros->load() : Tensor(DType::kU8, weight.scales->extents());
  if (!weight.zeros) std::fill_n(zeros.mutable_data<uint8_t>(), zeros.size(), 1 << (weight.format.bits - 1));
  return {weight.format,
          weight.codes->extents()[1],
          compact_codes(weight.codes->load(), weight.format.bits),
          weight.scales->load(),
          zeros,
          weight.error};
}

Tensor compact_codes(const Tensor& plain, int bits) {
  if (bits == 8) return plain;
  const int64_t depth = plain.extents()[1];
  Tensor pairs(DType::kU8, {plain.extents()[0], ceil_divide(depth, 2)});
  for (int64_t n = 0; n < plain.extents()[0]; ++n) {
    const uint8_t* from = plain.data<uint8_t>() + n * depth;
    uint8_t* to = pairs.mutable_data<uint8_t>() + n * pairs.extents()[1];
    for (int64_t i = 0; i < depth / 2; ++i) to[i] = from[2 * i] | from[2 * i + 1] << 4;
    if (depth % 2 != 0) to[depth / 2] = from[depth - 1];
  }
  return pairs;
}

}  // namespace braze
