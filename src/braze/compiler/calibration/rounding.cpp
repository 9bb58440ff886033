#include "braze/compiler/calibration/rounding.h"

#include <algorithm>

#include "braze/support/arithmetic.h"
#include "braze/support/parallel.h"

namespace braze {
namespace {

constexpr int64_t kTaskChannels = 64;

void unpack(const uint8_t* __restrict pairs, int64_t depth, uint8_t* __restrict to) {
  for (int64_t i = 0; i < depth / 2; ++i) {
    to[2 * i] = pairs[i] & 0xF;
    to[2 * i + 1] = pairs[i] >> 4;
  }
  if (depth % 2 != 0) to[depth - 1] = pairs[depth / 2] & 0xF;
}

}  // namespace

Tensor Rounding::plain_codes() const {
  if (format.bits == 8) return codes;
  Tensor plain(DType::kU8, {codes.extents()[0], depth});
  for (int64_t n = 0; n < plain.extents()[0]; ++n)
    unpack(codes.data<uint8_t>() + n * codes.extents()[1], depth, plain.mutable_data<uint8_t>() + n * depth);
  return plain;
}

Tensor Rounding::dequantized(DType dtype, int threads, std::span<const float> factors) const {
  const int64_t groups = scales.extents()[1];
  Tensor result(dtype, {codes.extents()[0], depth});
  parallel_for_blocks(codes.extents()[0], kTaskChannels, threads, [&](int64_t first, int64_t end) {
    std::vector<uint8_t> plain(depth);
    Tensor floats(DType::kF32, {depth});
    auto* const to = floats.mutable_data<float>();
    for (int64_t n = first; n < end; ++n) {
      const uint8_t* from = codes.data<uint8_t>() + n * codes.extents()[1];
      if (format.bits == 4) {
        unpack(from, depth, plain.data());
        from = plain.data();
      }
      for (int64_t group = 0; group < groups; ++group) {
        const auto scale = static_cast<float>(scales.double_at(n * groups + group));
        const int zero = zeros.data<uint8_t>()[n * groups + group];
        const int64_t stop = std::min((group + 1) * format.group, depth);
        for (int64_t k = group * format.group; k < stop; ++k) to[k] = static_cast<float>(from[k] - zero) * scale;
      }
      for (size_t k = 0; k < factors.size(); ++k) to[k] /= factors[k];
      std::ranges::copy(floats.cast(dtype).bytes(), result.mutable_data() + n * depth * size_of(dtype));
    }
  });
  return result;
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
  Tensor pairs(DType::kU8, {plain.extents()[0], ceil_divide(plain.extents()[1], 2)});
  const int64_t depth = plain.extents()[1];
  for (int64_t n = 0; n < plain.extents()[0]; ++n) {
    const uint8_t* __restrict from = plain.data<uint8_t>() + n * depth;
    uint8_t* __restrict to = pairs.mutable_data<uint8_t>() + n * pairs.extents()[1];
    for (int64_t i = 0; i < depth / 2; ++i) to[i] = from[2 * i] | from[2 * i + 1] << 4;
    if (depth % 2 != 0) to[depth / 2] = from[depth - 1];
  }
  return pairs;
}

}  // namespace braze
