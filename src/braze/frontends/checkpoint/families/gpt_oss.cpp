// gpt-oss: attention with sinks, and experts with a clamped gate.
#include "braze/frontends/checkpoint/family.h"
#include "braze/frontends/checkpoint/layers/experts.h"

namespace braze::checkpoint {
namespace {

using enum Function;

// transformers has both numbers built in.
constexpr double kLimit = 7;
constexpr double kSharpness = 1.702;

ValueId clamped_gate(Layers& model, ValueId gate, ValueId up) {
  Builder& b = model.builder();
  const auto number = [&](double value) { return b.scalar(DType::kF32, value); };
  gate = b.apply(kMin, {gate, number(kLimit)});
  up = b.apply(kMax, {b.apply(kMin, {up, number(kLimit)}), number(-kLimit)});
  const ValueId open = b.apply(kMul, {gate, b.apply(kSigmoid, {b.apply(kMul, {gate, number(kSharpness)})})});
  return model.multiply(open, b.apply(kAdd, {up, number(1)}));
}

Body gpt_oss(Transformer& model) {
  const Config& config = model.config();
  if (config["swiglu_limit"].positive() != kLimit)
    config.refusals().add(config["swiglu_limit"], "It must be absent or 7.");
  const bool has_bias = config.flag("attention_bias");
  const Heads heads = model.heads();
  Attention attention{heads, model.add_rope(read_rope(config, heads.size)), 0, has_bias, has_bias};
  attention.has_sinks = true;
  const std::vector<int64_t> windows = model.windows(model.window(), [](int index) { return index % 2 == 0; });
  Experts experts =
      gated_experts(model, "num_local_experts", "num_experts_per_tok", "intermediate_size", Activation::kNone);
  experts.combine = [&](ValueId gate, ValueId up) { return clamped_gate(model, gate, up); };
  experts.is_interleaved = true;

  const auto mixer = [&](const Layer& layer, ValueId h) {
    attention.window = windows[layer.index];
    return model.self_attention(layer / "self_attn", h, attention);
  };
  const auto mlp = [&](const Layer& layer, ValueId h) {
    const ValueId logits = model.gate(layer / "mlp.router", h, experts.count, true);
    return mix_experts(model, layer / "mlp.experts", h, route(model, logits, experts.choices, true), experts);
  };
  return {model.final_rms_norm("model.norm", pre_norm_layers(model, model.embed(), mixer, mlp))};
}

}  // namespace

const Family kGptOss{"gpt_oss", "GptOss", R"({
  "vocab_size": 201088, "hidden_size": 2880, "intermediate_size": 2880, "num_hidden_layers": 36,
  "num_attention_heads": 64, "num_key_value_heads": 8, "head_dim": 64, "max_position_embeddings": 131072,
  "rms_norm_eps": 1e-5, "attention_bias": true, "sliding_window": 128, "rope_theta": 150000,
  "rope_parameters": {"rope_type": "yarn", "factor": 32, "truncate": false, "original_max_position_embeddings": 4096},
  "num_local_experts": 128, "num_experts_per_tok": 4, "swiglu_limit": 7, "aliases": {"num_local_experts": "num_experts"}
})",
                     gpt_oss};

}  // namespace braze::checkpoint
