// Linear layers with quantized weights, whatever file they come from.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "braze/graph/builder.h"

namespace braze {

// weight[n, k] = (codes[n, k] - zeros[n, g]) * scales[n, g], where g is k's group. codes.h has the recipes that bring
// a file's tensors to this form.
struct QuantizedWeight {
  DType dtype = DType::kF32;  // of the weight, and so of the activations
  int bits = 4;
  int64_t group = 0;          // any size. The last group may be short
  ConstantPtr codes;          // u8[N, K]
  ConstantPtr scales;         // floats [N, ceil(K / group)]
  ConstantPtr zeros;          // u8 or floats, of the scales' shape. Null: the middle of the codes' range
  ConstantPtr group_indices;  // with act-order, K integers: the group of each position. Null: k / group
  bool is_float = false;      // as in WeightFormat
};

// Those of one graph. Layers share what they can: a weight that is used twice is stored once, and those that sort K
// alike read the same sorted activations, so that their products can merge.
class QuantizedLayers {
 public:
  explicit QuantizedLayers(Builder& builder) : builder_(builder) {}

  // x [..., K] times the weight's transpose. Equal keys stand for one weight, and `describe` is called for the first.
  // What doesn't fit is an Error that names the tensor.
  ValueId multiply(ValueId x, const std::string& key, const std::function<QuantizedWeight()>& describe);

  // [N, K], for a weight that needs no sorting of K.
  ValueId weight(QuantizedWeight described) { return make_layer(std::move(described)).weight; }

 private:
  // How activations are sorted along K.
  struct Order {
    ValueId positions = 0;
    std::optional<ValueId> is_real;  // if there is padding
  };
  struct Layer {
    int64_t depth = 0;   // K, before sorting
    ValueId weight = 0;  // a DequantizeOp
    std::optional<Order> order;
  };

  Layer make_layer(QuantizedWeight weight);
  // Makes each group a run along K.
  std::optional<Order> sort_by_group(QuantizedWeight& weight);

  Builder& builder_;
  std::map<std::string, Layer> layers_;
  std::map<std::vector<int32_t>, Order> orders_;
};

// Names each matrix of constant codes that an imported graph, with no dead nodes, still dequantizes elementwise. It
// will be stored as floats.
void find_expanded_weights(const Graph& graph,
                           const std::function<void(std::string_view weight, std::string_view why)>& on_found);

}  // namespace braze
