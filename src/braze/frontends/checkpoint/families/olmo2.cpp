// OLMo 2: norms after each block, and over all the heads of q and of k.
#include "braze/frontends/checkpoint/family.h"

namespace braze::checkpoint {
namespace {

Body olmo2(Transformer& model) {
  const Config& config = model.config();
  const bool has_bias = config.flag("attention_bias");
  const Heads heads = model.heads();
  const Attention attention{
      heads, model.add_rope(read_rope(config, heads.size)), 0, has_bias, has_bias, QkNorms::kAllHeads};
  const Mlp mlp{config.width("intermediate_size"), model.activation("hidden_act")};
  model.refuse_windows();
  ValueId x = model.embed();
  for (const Layer& layer : model.layers()) {
    x = model.residual(
        layer, x,
        model.rms_norm(layer / "post_attention_layernorm", model.self_attention(layer / "self_attn", x, attention)));
    x = model.residual(layer, x,
                       model.rms_norm(layer / "post_feedforward_layernorm", model.gated_mlp(layer / "mlp", x, mlp)));
  }
  return {model.final_rms_norm("model.norm", x)};
}

}  // namespace

const Family kOlmo2{"olmo2", "Olmo2", R"({"vocab_size": 50304, "rms_norm_eps": 1e-5, "attention_bias": false})", olmo2};

}  // namespace braze::checkpoint
