// SmolLM3: a Llama in which some layers have no RoPE.
#include "braze/frontends/checkpoint/family.h"

namespace braze::checkpoint {
namespace {

Body smollm3(Transformer& model) {
  const Config& config = model.config();
  const bool has_bias = config.flag("attention_bias");
  const Heads heads = model.heads();
  const RopeId rope = model.add_rope(read_rope(config, heads.size));
  const Mlp mlp{config.width("intermediate_size"), model.activation("hidden_act"), config.flag("mlp_bias")};

  // Despite its name, it has a 1 for each layer that has RoPE.
  const Json listed = config["no_rope_layers"];
  const std::vector<Json> flags = listed.items();
  if (listed && flags.size() < model.layers().size()) listed.reject("a list with an item for each layer");
  const auto rotates = [&](int index) {
    return listed ? flags[index].integer(0, 1) == 1 : (index + 1) % config.count("no_rope_layer_interval") != 0;
  };
  const std::vector<int64_t> windows =
      model.windows(config.flag("use_sliding_window") ? model.window() : 0, [&](int index) { return !rotates(index); });

  const auto attention = [&](const Layer& layer, ValueId h) {
    return model.self_attention(
        layer / "self_attn", h,
        {heads, rotates(layer.index) ? rope : RopeId::kNone, windows[layer.index], has_bias, has_bias});
  };
  const ValueId x = pre_norm_layers(model, model.embed(), attention, [&](const Layer& layer, ValueId h) {
    return model.gated_mlp(layer / "mlp", h, mlp);
  });
  return {model.final_rms_norm("model.norm", x)};
}

}  // namespace

const Family kSmolLm3{"smollm3", "SmolLM3", R"({
  "vocab_size": 128256, "hidden_size": 2048, "num_hidden_layers": 36, "num_attention_heads": 16,
  "num_key_value_heads": 4, "max_position_embeddings": 32768, "rope_theta": 2e6, "tie_word_embeddings": true,
  "attention_bias": false, "mlp_bias": false, "no_rope_layers": null, "no_rope_layer_interval": 4
})",
                      smollm3};

}  // namespace braze::checkpoint
