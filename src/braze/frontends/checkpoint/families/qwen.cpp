// Qwen2, which has biases, Qwen3, which normalizes q and k, and Qwen3's mixtures.
#include <algorithm>

#include "braze/frontends/checkpoint/family.h"
#include "braze/frontends/checkpoint/layers/experts.h"
#include "braze/frontends/checkpoint/layers/pooling.h"

namespace braze::checkpoint {
namespace {

// Layers slide from `first_sliding` on.
Body with_blocks(Transformer& model, Attention attention, int64_t first_sliding, const Block& mlp) {
  attention.heads = model.heads();
  attention.rope = model.add_rope(read_rope(model.config(), attention.heads.size));
  const std::vector<int64_t> windows = model.windows(model.config().flag("use_sliding_window") ? model.window() : 0,
                                                     [&](int index) { return index >= first_sliding; });
  const auto mixer = [&](const Layer& layer, ValueId h) {
    attention.window = windows[layer.index];
    return model.self_attention(layer / "self_attn", h, attention);
  };
  return {model.final_rms_norm("model.norm", pre_norm_layers(model, model.embed(), mixer, mlp))};
}

Body dense(Transformer& model, const Attention& attention) {
  const Mlp mlp{model.config().width("intermediate_size"), model.activation("hidden_act")};
  return with_blocks(model, attention, model.config()["max_window_layers"].integer(0, INT64_MAX),
                     [&](const Layer& layer, ValueId h) { return model.gated_mlp(layer / "mlp", h, mlp); });
}

Attention qwen3_attention(const Config& config) {
  const bool has_bias = config.flag("attention_bias");
  return {.has_qkv_bias = has_bias, .has_output_bias = has_bias, .norms = QkNorms::kEachHead};
}

Body qwen2(Transformer& model) { return dense(model, {.has_qkv_bias = true}); }
Body qwen3(Transformer& model) { return dense(model, qwen3_attention(model.config())); }

ValueId classify(Transformer& model, ValueId hidden, int64_t labels) {
  const Json padding = model.config()["pad_token_id"];
  const ValueId last =
      last_token(model, hidden, padding ? std::optional(padding.integer(-1, kMaxWidth)) : std::nullopt);
  return model.gate("score", last, labels);
}

Body qwen3_moe(Transformer& model) {
  const Config& config = model.config();
  const Mlp mlp{config.width("intermediate_size"), model.activation("hidden_act")};
  const Experts experts =
      gated_experts(model, "num_experts", "num_experts_per_tok", "moe_intermediate_size", mlp.activation);
  const int64_t step = config.count("decoder_sparse_step");
  const std::vector<Json> dense_layers = config["mlp_only_layers"].items();
  return with_blocks(model, qwen3_attention(config), 0, [&](const Layer& layer, ValueId h) {
    const auto is_this = [&](const Json& index) { return index.integer(0, kMaxCount) == layer.index; };
    if ((layer.index + 1) % step != 0 || std::ranges::any_of(dense_layers, is_this))
      return model.gated_mlp(layer / "mlp", h, mlp);
    const ValueId logits = model.gate(layer / "mlp.gate", h, experts.count);
    return mix_experts(model, layer / "mlp.experts", h,
                       route(model, logits, experts.choices, config.flag("norm_topk_prob")), experts);
  });
}

}  // namespace

const Family kQwen2{"qwen2", "Qwen2", R"({
  "vocab_size": 151936, "intermediate_size": 22016, "num_key_value_heads": 32, "max_position_embeddings": 32768,
  "sliding_window": 4096, "max_window_layers": 28
})",
                    qwen2};

const Family kQwen3{"qwen3", "Qwen3", R"({
  "vocab_size": 151936, "intermediate_size": 22016, "num_key_value_heads": 32, "head_dim": 128,
  "max_position_embeddings": 32768, "sliding_window": 4096, "max_window_layers": 28, "attention_bias": false
})",
                    qwen3, classify};

const Family kQwen3Moe{"qwen3_moe", "Qwen3Moe", R"({
  "vocab_size": 151936, "hidden_size": 2048, "intermediate_size": 6144, "num_hidden_layers": 24,
  "num_key_value_heads": 4, "max_position_embeddings": 32768, "sliding_window": 4096, "attention_bias": false,
  "num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768, "norm_topk_prob": false,
  "decoder_sparse_step": 1, "mlp_only_layers": null, "aliases": {"num_experts": "num_local_experts"}
})",
                       qwen3_moe};

}  // namespace braze::checkpoint
