// The layers that every model is made of. Each reads its tensors by its module's path, and adds its nodes to a Graph.
#pragma once

#include <functional>
#include <map>

#include "braze/frontends/checkpoint/config.h"
#include "braze/frontends/checkpoint/weights.h"

namespace braze::checkpoint {

// A module's path: "model.layers.3".
struct Path {
  std::string text;

  Path(const char* path) : text(path) {}
  Path(std::string path) : text(std::move(path)) {}
  Path operator/(std::string_view child) const { return text + "." + std::string(child); }
};

enum class Activation : uint8_t { kNone, kSilu, kGelu, kGeluTanh, kRelu, kTanh };

// What a norm's weight is to its gain.
enum class Gain : uint8_t { kWeight, kOnePlusWeight, kNone };

struct Norms {
  double epsilon = 0;
  Gain gain = Gain::kWeight;
};

struct Mlp {
  int64_t width = 0;
  Activation activation = Activation::kSilu;
  bool has_bias = false;
};

// Activations have a row for each token, and the type of most of the layers' matrices. Any other matrix is multiplied
// in its own type, so no weight is rounded.
class Layers {
 public:
  // `open` is called when the first tensor is wanted, so that settings are refused without one.
  Layers(Graph& graph, const Config& config, std::function<Weights()> open)
      : graph_(graph), config_(config), open_(std::move(open)) {}

  const Config& config() const { return config_; }
  Weights& weights();
  Builder& builder() { return builder_; }
  DType dtype() { return weights().dtype(); }
  int64_t width_of(ValueId x) const { return builder_.shape(x).back().value(); }

  // Charges the nodes that follow to the module at `path`.
  void enter(const Path& path, std::string_view kind);
  // One node for each tensor, however many layers read it.
  ValueId constant(const ConstantPtr& data);
  ValueId tensor(const Path& name, const Extents& extents) { return constant(weights().floats(name.text, extents)); }

  // Elementwise, with broadcasting, and stored as activations are.
  ValueId add(ValueId x, ValueId y) { return narrowed(builder_.apply(Function::kAdd, {x, y})); }
  ValueId multiply(ValueId x, ValueId y) { return narrowed(builder_.apply(Function::kMul, {x, y})); }
  ValueId scale(ValueId x, double factor) {
    return factor == 1 ? x : multiply(x, builder_.scalar(DType::kF32, factor));
  }
  ValueId narrowed(ValueId x);
  // So many of the last axis.
  ValueId columns(ValueId x, int64_t first, int64_t count) {
    return builder_.slice(x, builder_.rank(x) - 1, first, count);
  }

  // The one that a setting names.
  Activation activation(std::string_view key) const;
  ValueId activate(Activation activation, ValueId x);

  ValueId linear(const Path& path, ValueId x, int64_t channels, bool has_bias = false);
  // One whose result is an f32, and which --quantize leaves alone.
  ValueId gate(const Path& path, ValueId x, int64_t channels, bool has_bias = false);
  // In the matrix's own type.
  ValueId project(const Path& path, ValueId x, const Matrix& matrix, const ConstantPtr& bias,
                  std::string_view kind = "Linear");
  // [K, N], for Builder::grouped_matmul.
  ValueId right_operand(const Matrix& matrix);

  // Both are over the last axis.
  void set_norms(Norms norms) { norms_ = norms; }
  ValueId rms_norm(const Path& path, ValueId x, std::optional<Gain> gain = {}, std::optional<DType> result = {});
  ValueId layer_norm(const Path& path, ValueId x, bool has_bias = true, std::optional<DType> result = {});

  // down_proj(activation(gate_proj(x)) * up_proj(x))
  ValueId gated_mlp(const Path& path, ValueId x, const Mlp& mlp);
  // The product there, from gate and up side by side.
  ValueId gated(const Path& path, ValueId both, Activation activation);

 protected:
  Graph& graph() { return graph_; }

 private:
  Graph& graph_;
  const Config& config_;
  std::function<Weights()> open_;
  std::optional<Weights> weights_;
  Builder builder_{graph_};
  QuantizedLayers quantized_{builder_};
  Norms norms_;
  std::map<const Constant*, ValueId> constants_;
  std::map<std::string, int32_t> sources_;
};

}  // namespace braze::checkpoint
