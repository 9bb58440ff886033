// A decoder's weights, found among a checkpoint's tensors and checked against its config.
#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "braze/frontends/checkpoint/config.h"
#include "braze/frontends/checkpoint/quantization.h"
#include "braze/frontends/checkpoint/tensor_store.h"
#include "braze/frontends/quantized_layers.h"

namespace braze::checkpoint {

// `path` is the module's, as transformers has it: "model.layers.3.self_attn.q_proj".
struct Linear {
  std::string path;
  std::variant<ConstantPtr, QuantizedWeight> weight;  // [N, K]
  ConstantPtr bias;                                   // may be null

  DType dtype() const;
};

struct Norm {
  std::string path;
  ConstantPtr gain;
};

struct LayerWeights {
  std::string path;
  Norm attention_norm;
  Linear query, key, value, output;
  std::optional<Norm> query_norm, key_norm;
  Norm mlp_norm;
  Linear gate, up, down;
};

struct DecoderWeights {
  Linear embedding;  // never quantized. If it is tied, the head has the same Constant
  std::vector<LayerWeights> layers;
  Norm final_norm;
  Linear head;
};

// A tensor that the model would ignore is refused, unless it is known to change nothing.
DecoderWeights read_weights(TensorStore& store, const DecoderConfig& config,
                            const std::optional<Quantization>& quantization, Refusals& refusals);

}  // namespace braze::checkpoint
