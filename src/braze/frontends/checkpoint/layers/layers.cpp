#include "braze/frontends/checkpoint/layers/layers.h"

#include <algorithm>

#include "braze/graph/composite.h"

namespace braze::checkpoint {

using enum Function;

Weights& Layers::weights() {
  if (!weights_) weights_.emplace(open_());
  return *weights_;
}

void Layers::enter(const Path& path, std::string_view kind) {
  std::vector<SourceNode>& sources = graph_.sources;
  const auto [entry, is_new] = sources_.try_emplace(path.text, static_cast<int32_t>(sources.size()));
  if (is_new) sources.push_back({.name = path.text, .op_type = std::string(kind), .scope = path.text});
  builder_.set_origins({entry->second});
}

ValueId Layers::constant(const ConstantPtr& data) {
  const auto [entry, is_new] = constants_.try_emplace(data.get());
  if (is_new) entry->second = builder_.constant(data);
  return entry->second;
}

ValueId Layers::narrowed(ValueId x) { return stored_as(builder_, x, dtype()); }

Activation Layers::activation(std::string_view key) const {
  using enum Activation;
  static const std::map<std::string, Activation> kNames{
      {"silu", kSilu}, {"swish", kSilu}, {"gelu", kGelu}, {"gelu_new", kGeluTanh}, {"gelu_pytorch_tanh", kGeluTanh},
      {"relu", kRelu}};
  const auto found = kNames.find(config_[key].text());
  if (found != kNames.end()) return found->second;
  config_.refusals().add(config_[key], "The activations are silu, gelu, gelu_new, gelu_pytorch_tanh and relu.");
  return kNone;
}

ValueId Layers::activate(Activation activation, ValueId x) {
  switch (activation) {
    case Activation::kSilu:
      return builder_.apply(kMul, {x, builder_.apply(kSigmoid, {x})});
    case Activation::kGelu:
      return gelu(builder_, x);
    case Activation::kGeluTanh:
      return gelu_tanh(builder_, x);
    case Activation::kRelu:
      return builder_.apply(kMax, {x, builder_.scalar(builder_.dtype(x), 0)});
    case Activation::kTanh:
      return builder_.apply(kTanh, {x});
    default:
      return x;
  }
}

ValueId Layers::linear(const Path& path, ValueId x, int64_t channels, bool has_bias) {
  const Matrix matrix = weights().matrix(path.text, channels, width_of(x));
  return builder_.cast(project(path, x, matrix, weights().bias(path.text, channels, has_bias)), dtype());
}

ValueId Layers::gate(const Path& path, ValueId x, int64_t channels, bool has_bias) {
  const Matrix matrix = weights().matrix(path.text, channels, width_of(x));
  const ValueId product = stored_as(builder_, project(path, x, matrix, nullptr, kGateKind), DType::kF32);
  const ConstantPtr bias = weights().bias(path.text, channels, has_bias);
  return bias ? builder_.apply(kAdd, {product, constant(bias)}) : product;
}

ValueId Layers::project(const Path& path, ValueId x, const Matrix& matrix, const ConstantPtr& bias,
                        std::string_view kind) {
  enter(path, kind);
  x = stored_as(builder_, x, matrix.dtype());
  const auto* quantized = std::get_if<QuantizedWeight>(&matrix.stored);
  ValueId y = quantized != nullptr ? quantized_.multiply(x, path.text, [&] { return *quantized; })
                                   : builder_.matmul(x, right_operand(matrix));
  if (bias) y = builder_.apply(kAdd, {y, constant(bias)});
  return stored_as(builder_, y, matrix.dtype());
}

ValueId Layers::right_operand(const Matrix& matrix) {
  const auto* floats = std::get_if<ConstantPtr>(&matrix.stored);
  return builder_.move_axis(
      floats != nullptr ? constant(*floats) : quantized_.weight(std::get<QuantizedWeight>(matrix.stored)), 0, 1);
}

ValueId Layers::rms_norm(const Path& path, ValueId x, std::optional<Gain> gain, std::optional<DType> result) {
  enter(path, "RMSNorm");
  ValueId y = braze::rms_norm(builder_, x, builder_.rank(x) - 1, norms_.epsilon).value;
  if (gain.value_or(norms_.gain) != Gain::kNone) {
    ValueId weight = tensor(path / "weight", {width_of(x)});
    if (gain.value_or(norms_.gain) == Gain::kOnePlusWeight)
      weight = builder_.apply(kAdd, {weight, builder_.scalar(DType::kF32, 1)});
    y = builder_.apply(kMul, {y, weight});
  }
  return stored_as(builder_, y, result.value_or(dtype()));
}

ValueId Layers::layer_norm(const Path& path, ValueId x, bool has_bias, std::optional<DType> result) {
  enter(path, "LayerNorm");
  // The first BERTs have TensorFlow's names.
  const bool is_old = weights().has((path / "gamma").text);
  ValueId y = braze::layer_norm(builder_, x, builder_.rank(x) - 1, norms_.epsilon).value;
  y = builder_.apply(kMul, {y, tensor(path / (is_old ? "gamma" : "weight"), {width_of(x)})});
  if (has_bias) y = builder_.apply(kAdd, {y, tensor(path / (is_old ? "beta" : "bias"), {width_of(x)})});
  return stored_as(builder_, y, result.value_or(dtype()));
}

ValueId Layers::gated_mlp(const Path& path, ValueId x, const Mlp& mlp) {
  const ValueId gates = linear(path / "gate_proj", x, mlp.width, mlp.has_bias);
  const ValueId up = linear(path / "up_proj", x, mlp.width, mlp.has_bias);
  enter(path, "MLP");
  return linear(path / "down_proj", builder_.apply(kMul, {activate(mlp.activation, gates), up}), width_of(x),
                mlp.has_bias);
}

ValueId Layers::gated(const Path& path, ValueId both, Activation activation) {
  enter(path, "MLP");
  const int64_t width = width_of(both) / 2;
  return multiply(activate(activation, columns(both, 0, width)), columns(both, width, width));
}

}  // namespace braze::checkpoint
