// GPT-2: learned positions, LayerNorm, and matrices that are stored transposed.
#include <cmath>

#include "braze/frontends/checkpoint/family.h"
#include "braze/frontends/codes.h"

namespace braze::checkpoint {
namespace {

ValueId conv1d(Transformer& model, const Path& path, ValueId x, int64_t channels) {
  Weights& weights = model.weights();
  if (weights.is_quantized(path.text)) return model.linear(path, x, channels, true);
  const Matrix matrix{transposed(weights.floats((path / "weight").text, {model.width_of(x), channels}))};
  return model.narrowed(model.project(path, x, matrix, weights.bias(path.text, channels, true)));
}

Body gpt2(Transformer& model) {
  const Config& config = model.config();
  const int64_t width = model.width();
  const int64_t positions = config.width("max_position_embeddings");
  const Heads heads = model.heads();
  if (heads.queries * heads.size != width) config["hidden_size"].reject("a multiple of n_head");
  const Activation activation = model.activation("activation_function");
  model.set_norms({config["layer_norm_epsilon"].non_negative()});
  model.limit_context(positions);

  ValueId x = model.embed("transformer.wte");
  x = model.add(x, model.look_up("transformer.wpe", model.positions(), positions, width));
  for (const Layer& layer : model.layers()) {
    for (const char* mask : {"attn.bias", "attn.masked_bias"}) model.weights().ignore((layer / mask).text);
    const double divisor = (config.flag("scale_attn_weights") ? std::sqrt(heads.size) : 1) *
                           (config.flag("scale_attn_by_inverse_layer_idx") ? layer.index + 1 : 1);
    const ValueId all = conv1d(model, layer / "attn.c_attn", model.layer_norm(layer / "ln_1", x), 3 * width);
    const auto part = [&](int index) {
      return model.split_heads(model.columns(all, index * width, width), heads.size);
    };
    const std::array qkv{part(0), part(1), part(2)};
    const ValueId mixed = model.attend(layer / "attn", qkv[0], qkv[1], qkv[2], {.scale = 1 / divisor});
    x = model.residual(layer, x, conv1d(model, layer / "attn.c_proj", mixed, width));
    const ValueId inner = conv1d(model, layer / "mlp.c_fc", model.layer_norm(layer / "ln_2", x),
                                 config["n_inner"].integer(1, kMaxWidth, 4 * width));
    x = model.residual(layer, x, conv1d(model, layer / "mlp.c_proj", model.activate(activation, inner), width));
  }
  return {model.final_layer_norm("transformer.ln_f", x)};
}

}  // namespace

const Family kGpt2{.model_type = "gpt2",
                   .name = "GPT2",
                   .keys = R"({
  "vocab_size": 50257, "hidden_size": 768, "n_inner": null, "num_hidden_layers": 12, "num_attention_heads": 12,
  "max_position_embeddings": 1024, "activation_function": "gelu_new", "layer_norm_epsilon": 1e-5,
  "tie_word_embeddings": true, "scale_attn_weights": true, "scale_attn_by_inverse_layer_idx": false,
  "aliases": {"hidden_size": "n_embd", "num_hidden_layers": "n_layer", "num_attention_heads": "n_head",
              "max_position_embeddings": "n_positions"}
})",
                   .body = gpt2,
                   .naming = {"transformer.", "h"}};

}  // namespace braze::checkpoint
