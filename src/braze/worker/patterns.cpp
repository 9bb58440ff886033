#include "braze/worker/patterns.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "braze/support/packed_layout.h"

namespace braze::worker {
namespace {

// A prime, so that no two rows or tiles of a tensor are alike, and a mix-up between them shows.
constexpr int64_t kPeriod = 65521;

template <class Wide>
Tensor generate(DType dtype, int64_t count, const auto& next) {
  Tensor wide(std::is_integral_v<Wide> ? DType::kI64 : DType::kF64, {count});
  std::generate_n(wide.mutable_data<Wide>(), count, next);
  return wide.cast(dtype);
}

}  // namespace

Tensor random_pattern(const Buffer& buffer, std::optional<int64_t> index_limit, uint64_t seed) {
  std::mt19937_64 random(seed);
  const DType dtype = buffer.type.dtype;
  const int64_t elements = product(buffer.type.shape).value();
  const int64_t count = std::min(elements, kPeriod);
  const bool is_weight = buffer.space == Buffer::Space::kWeight;
  // Small multiples of one step, so that sums are exact even in the few bits that FP8's tensor cores keep.
  if (dtype == DType::kE4M3)
    return generate<double>(dtype, count,
                            [&] { return (static_cast<double>(random() % 7) - 3) / (is_weight ? 64 : 4); });
  if (is_float(dtype)) {
    // As in a trained model, a matrix keeps what it multiplies near 1, where activations bend and nothing overflows.
    const bool is_matrix = is_weight && buffer.type.rank() > 1;
    const double bound = is_matrix ? std::min(1.0, 3 / std::pow(static_cast<double>(elements), 0.25)) : 1;
    std::uniform_real_distribution<double> values(-bound, bound);
    return generate<double>(dtype, count, [&] { return values(random); });
  }
  if (is_integer(dtype) && index_limit) {
    std::uniform_int_distribution<int64_t> indices(0, std::clamp<int64_t>(*index_limit - 1, 0, highest_integer(dtype)));
    return generate<int64_t>(dtype, count, [&] { return indices(random); });
  }
  if (is_integer(dtype) && is_weight)
    return generate<int64_t>(dtype, count, [&] { return static_cast<int64_t>(random()); });
  // The rest are mostly masks. This one hides a little, and so lets no kernel skip work.
  return generate<int64_t>(dtype, count, [&] { return random() % 8 != 0; });
}

std::optional<Tensor> quantized_pattern(const Buffer& buffer, int id, const QuantizedBuffers& weight) {
  std::mt19937_64 random(id);
  const DType dtype = buffer.type.dtype;
  const int64_t count = std::min(product(buffer.type.shape).value(), kPeriod);
  const int64_t levels = int64_t{1} << weight.bits;
  if (id == weight.codes) return random_pattern(buffer, std::nullopt, id);
  if (id == weight.scales) {
    // 0.002 to 0.01 for int4, which keeps long sums within a few units. With either sign, a wrong group's scale shows.
    std::uniform_real_distribution<double> spans(0.032, 0.16);
    const auto scale = [&] { return spans(random) / static_cast<double>(levels); };
    return generate<double>(dtype, count, [&] { return random() % 2 == 0 ? scale() : -scale(); });
  }
  if (id != weight.zeros) return std::nullopt;
  if (is_float(dtype)) {
    std::uniform_real_distribution<double> zeros(0, static_cast<double>(levels - 1));
    return generate<double>(dtype, count, [&] { return zeros(random); });
  }
  std::uniform_int_distribution<int64_t> zeros(0, std::min<int64_t>(levels, zero_mask(weight.bits)));
  return generate<int64_t>(dtype, count, [&] { return zeros(random); });
}

}  // namespace braze::worker
