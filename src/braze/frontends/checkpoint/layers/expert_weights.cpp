#include "braze/frontends/checkpoint/layers/expert_weights.h"

#include <algorithm>
#include <cmath>

#include "braze/frontends/codes.h"
#include "braze/support/arithmetic.h"
#include "braze/support/text.h"

namespace braze::checkpoint {
namespace {

// Which of several matrices, and which row of it, an expert's channel is.
using Place = std::function<std::pair<size_t, int64_t>(int64_t expert, int64_t channel)>;

struct Stacking {
  std::string name;
  int64_t experts = 0;
  int64_t channels = 0;
  Place place;

  // The padding is zeros.
  ConstantPtr operator()(const std::vector<ConstantPtr>& sources) const {
    const int64_t padded = round_up(channels, kStripChannels);
    const Extents extents{experts * padded, sources.front()->extents()[1]};
    const auto produce = [*this, sources, extents, padded] {
      std::vector<Tensor> loaded;
      for (const ConstantPtr& source : sources) loaded.push_back(source->load());
      Tensor result(sources.front()->dtype(), extents);
      const int64_t bytes = extents[1] * size_of(result.dtype());
      for (int64_t row = 0; row < extents[0]; ++row) {
        std::byte* to = result.mutable_data() + row * bytes;
        if (row % padded >= channels) {
          std::fill_n(to, bytes, std::byte{0});
          continue;
        }
        const auto [source, from] = place(row / padded, row % padded);
        std::copy_n(loaded[source].data() + from * bytes, bytes, to);
      }
      return result;
    };
    for (const ConstantPtr& source : sources) {
      if (!source || source->dtype() != sources.front()->dtype() || source->extents()[1] != extents[1]) refuse();
    }
    return Constant::deferred(sources.front()->dtype(), extents, produce, name);
  }

  [[noreturn]] void refuse() const {
    unsupported(
        "the experts of {} differ in their types or formats, or have act-order or odd groups, which is not supported.",
        in_quotes(name));
  }

  StackedLayer of(const std::vector<Matrix>& matrices) const {
    const auto all = [&](const auto& part) {
      std::vector<ConstantPtr> parts;
      for (const Matrix& matrix : matrices) parts.push_back(part(matrix));
      return (*this)(parts);
    };
    const auto* first = std::get_if<QuantizedWeight>(&matrices.front().stored);
    for (const Matrix& matrix : matrices) {
      const auto* own = std::get_if<QuantizedWeight>(&matrix.stored);
      if ((own == nullptr) != (first == nullptr)) refuse();
      if (own == nullptr) continue;
      const bool is_odd = own->group % 16 != 0 && own->group < own->codes->extents()[1];
      if (own->group_indices || is_odd || own->bits != first->bits || own->group != first->group ||
          own->is_float != first->is_float || !own->zeros != !first->zeros) {
        refuse();
      }
    }
    if (first == nullptr) return {{all([](const Matrix& m) { return std::get<ConstantPtr>(m.stored); })}, channels};
    QuantizedWeight whole = *first;
    for (ConstantPtr QuantizedWeight::*part :
         {&QuantizedWeight::codes, &QuantizedWeight::scales, &QuantizedWeight::zeros}) {
      if (whole.*part) whole.*part = all([&](const Matrix& m) { return std::get<QuantizedWeight>(m.stored).*part; });
    }
    return {{whole}, channels};
  }
};

// MXFP4: E2M1 codes in blocks of 32, each with a power of two for its scale, which is a bf16's exponent.
Matrix read_mxfp4(Weights& weights, const std::string& name, int64_t experts, int64_t channels, int64_t depth) {
  constexpr int64_t kBlock = 32;
  const int64_t rows = experts * channels;
  const ConstantPtr blocks =
      weights.bytes(name + "_blocks", {experts, channels, ceil_divide(depth, kBlock), kBlock / 2});
  const ConstantPtr exponents = weights.bytes(name + "_scales", {experts, channels, ceil_divide(depth, kBlock)});
  if (depth % kBlock != 0) fail("{} is in MXFP4, but its rows of {} are no whole blocks.", in_quotes(name), depth);
  const auto produce = [exponents, extents = Extents{rows, depth / kBlock}] {
    const Tensor stored = exponents->load();
    Tensor scales(DType::kBF16, extents);
    std::transform(stored.data<uint8_t>(), stored.data<uint8_t>() + stored.size(), scales.mutable_data<bf16>(),
                   [&](uint8_t e) {
                     if (e == UINT8_MAX)
                       fail("the scales {} hold a NaN. Download the model again.", in_quotes(exponents->name()));
                     return to_bf16(std::ldexp(1.0F, e - 127));
                   });
    return scales;
  };
  return {
      QuantizedWeight{.dtype = weights.dtype(),
                      .group = kBlock,
                      .codes = unpacked_nibbles(blocks, rows, depth),
                      .scales = Constant::deferred(DType::kBF16, {rows, depth / kBlock}, produce, exponents->name()),
                      .is_float = true}};
}

// [experts * channels, depth], from one tensor for all.
Matrix read_fused(Weights& weights, const std::string& name, const Experts& experts, int64_t channels, int64_t depth) {
  const Shape shape{experts.count * channels, depth};
  if (!experts.is_interleaved) return {reshaped(weights.floats(name, {experts.count, channels, depth}), shape)};
  if (weights.has(name + "_blocks")) return read_mxfp4(weights, name, experts.count, channels, depth);
  const Shape by_expert{experts.count, channels, depth};
  const Index at = identity_index(by_expert);
  return {reshaped(viewed(weights.floats(name, {experts.count, depth, channels}), by_expert, {at[0], at[2], at[1]}),
                   shape)};
}

}  // namespace

ExpertWeights read_experts(Weights& weights, const Path& path, const Experts& experts, int64_t width) {
  const int64_t inner = experts.width;
  Stacking gate_up{(path / "gate_up_proj").text, experts.count, 2 * inner};
  Stacking down{(path / "down_proj").text, experts.count, width};
  if (experts.is_interleaved || weights.has(gate_up.name)) {
    gate_up.place = [inner, is_interleaved = experts.is_interleaved](int64_t expert, int64_t channel) {
      return std::pair(0, expert * 2 * inner + (is_interleaved ? channel : channel % 2 * inner + channel / 2));
    };
    down.place = [width](int64_t expert, int64_t channel) { return std::pair(0, expert * width + channel); };
    ExpertWeights result{gate_up.of({read_fused(weights, gate_up.name, experts, 2 * inner, width)}),
                         down.of({read_fused(weights, down.name, experts, width, inner)})};
    if (!experts.is_interleaved) return result;
    result.gate_up.bias = weights.floats(gate_up.name + "_bias", {experts.count, 2 * inner});
    result.down.bias = weights.floats(down.name + "_bias", {experts.count, width});
    return result;
  }

  std::vector<Matrix> halves;
  std::vector<Matrix> downs;
  for (int64_t expert = 0; expert < experts.count; ++expert) {
    const auto read = [&](const char* name, int64_t channels, int64_t depth) {
      const std::string module = (path / std::to_string(expert) / name).text;
      weights.bias(module, channels, false);
      return weights.matrix(module, channels, depth);
    };
    halves.push_back(read(experts.names[0], inner, width));
    halves.push_back(read(experts.names[1], inner, width));
    downs.push_back(read(experts.names[2], width, inner));
  }
  gate_up.place = [](int64_t expert, int64_t channel) { return std::pair(2 * expert + channel % 2, channel / 2); };
  down.place = [](int64_t expert, int64_t channel) { return std::pair(expert, channel); };
  return {gate_up.of(halves), down.of(downs)};
}

}  // namespace braze::checkpoint
