// Granite: a Llama with four multipliers.
#include "braze/frontends/checkpoint/family.h"

namespace braze::checkpoint {
namespace {

Body granite(Transformer& model) {
  const Config& config = model.config();
  const bool has_bias = config.flag("attention_bias");
  const Heads heads = model.heads();
  Attention attention{heads, model.add_rope(read_rope(config, heads.size)), 0, has_bias, has_bias};
  attention.scale = config["attention_multiplier"].positive();
  const Mlp mlp{config.width("intermediate_size"), model.activation("hidden_act"), config.flag("mlp_bias")};
  const double share = config["residual_multiplier"].positive();
  model.refuse_windows();
  const ValueId x = pre_norm_layers(
      model, model.scale(model.embed(), config["embedding_multiplier"].positive()),
      [&](const Layer& layer, ValueId h) {
        return model.scale(model.self_attention(layer / "self_attn", h, attention), share);
      },
      [&](const Layer& layer, ValueId h) { return model.scale(model.gated_mlp(layer / "mlp", h, mlp), share); });
  return {model.final_rms_norm("model.norm", x), config["logits_scaling"].positive()};
}

}  // namespace

const Family kGranite{"granite", "Granite", R"({
  "attention_bias": false, "mlp_bias": false,
  "embedding_multiplier": 1, "attention_multiplier": 1, "residual_multiplier": 1, "logits_scaling": 1
})",
                      granite};

}  // namespace braze::checkpoint
