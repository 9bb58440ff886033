// Gemma 2 and 3: a norm on each side of every block, and windows in most layers.
#include "braze/frontends/checkpoint/families/gemma.h"

#include <cmath>

#include "braze/frontends/checkpoint/family.h"

namespace braze::checkpoint {
namespace {

std::optional<double> cap(const Config& config, std::string_view key) {
  return config.nullable(key) ? std::optional(config[key].positive()) : std::nullopt;
}

// Every `period`th layer sees all.
Body gemma(Transformer& model, Attention attention, int64_t period, RopeId sliding_rope) {
  const Config& config = model.config();
  model.set_norms({config["rms_norm_eps"].non_negative(), Gain::kOnePlusWeight});
  attention.has_qkv_bias = attention.has_output_bias = config.flag("attention_bias");
  attention.scale = 1 / std::sqrt(config["query_pre_attn_scalar"].positive());
  const std::vector<int64_t> windows =
      model.windows(model.window(), [&](int index) { return (index + 1) % period != 0; });
  const Mlp mlp{config.width("intermediate_size"), model.activation("hidden_activation")};

  ValueId x = model.scale(model.embed(), std::sqrt(model.width()));
  for (const Layer& layer : model.layers()) {
    Attention own = attention;
    own.window = windows[layer.index];
    if (own.window > 0) own.rope = sliding_rope;
    ValueId h = model.self_attention(layer / "self_attn", model.rms_norm(layer / "input_layernorm", x), own);
    x = model.residual(layer, x, model.rms_norm(layer / "post_attention_layernorm", h));
    h = model.gated_mlp(layer / "mlp", model.rms_norm(layer / "pre_feedforward_layernorm", x), mlp);
    x = model.residual(layer, x, model.rms_norm(layer / "post_feedforward_layernorm", h));
  }
  return {model.final_rms_norm("model.norm", x), 1, cap(config, "final_logit_softcapping")};
}

Body gemma2(Transformer& model) {
  const Heads heads = model.heads();
  const RopeId rope = model.add_rope(read_rope(model.config(), heads.size));
  return gemma(model, {.heads = heads, .rope = rope, .soft_cap = cap(model.config(), "attn_logit_softcapping")}, 2,
               rope);
}

Body gemma3(Transformer& model) {
  const Config& config = model.config();
  const Heads heads = model.heads();
  const RopeId full = model.add_rope(read_layer_rope(config, "full_attention", heads.size, "rope_theta", true));
  const RopeId sliding =
      model.add_rope(read_layer_rope(config, "sliding_attention", heads.size, "rope_local_base_freq", false));
  return gemma(model, {.heads = heads, .rope = full, .norms = QkNorms::kEachHead},
               config.count("sliding_window_pattern"), sliding);
}

}  // namespace

const Family kGemma2{.model_type = "gemma2",
                     .name = "Gemma2",
                     .keys = R"({
  "vocab_size": 256000, "max_position_embeddings": 8192, "query_pre_attn_scalar": 256, "attn_logit_softcapping": 50,
  "final_logit_softcapping": 30
})",
                     .body = gemma2,
                     .overflows_f16 = true,
                     .shared_keys = {kGemmaKeys}};

const Family kGemma3{.model_type = "gemma3_text",
                     .name = "Gemma3",
                     .keys = R"({
  "vocab_size": 262208, "sliding_window_pattern": 6, "rope_theta": 1e6, "rope_local_base_freq": 1e4,
  "query_pre_attn_scalar": 256
})",
                     .body = gemma3,
                     .overflows_f16 = true,
                     .shared_keys = {kGemmaKeys}};

}  // namespace braze::checkpoint
