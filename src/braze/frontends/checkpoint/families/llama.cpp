// Llama 2 and 3, and models in their mould: Vicuna, SmolLM2.
#include "braze/frontends/checkpoint/family.h"

namespace braze::checkpoint {
namespace {

Body llama(Transformer& model) {
  const Config& config = model.config();
  const bool has_bias = config.flag("attention_bias");
  const Heads heads = model.heads();
  const Attention attention{heads, model.add_rope(read_rope(config, heads.size)), 0, has_bias, has_bias};
  const Mlp mlp{config.width("intermediate_size"), model.activation("hidden_act"), config.flag("mlp_bias")};
  model.refuse_windows();
  const ValueId x = pre_norm_layers(
      model, model.embed(),
      [&](const Layer& layer, ValueId h) { return model.self_attention(layer / "self_attn", h, attention); },
      [&](const Layer& layer, ValueId h) { return model.gated_mlp(layer / "mlp", h, mlp); });
  return {model.final_rms_norm("model.norm", x)};
}

}  // namespace

const Family kLlama{"llama", "Llama", R"({"attention_bias": false, "mlp_bias": false})", llama};

}  // namespace braze::checkpoint
