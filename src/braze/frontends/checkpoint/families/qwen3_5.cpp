// Qwen3.5: Gated DeltaNet in most layers and gated attention in the rest, with MLPs or experts.
#include <algorithm>

#include "braze/frontends/checkpoint/family.h"
#include "braze/frontends/checkpoint/layers/experts.h"
#include "braze/frontends/codes.h"

namespace braze::checkpoint {
namespace {

using enum Function;

struct DeltaNet {
  Heads keys;
  Heads values;
  int64_t taps = 0;
};

DeltaNet read_delta_net(const Config& config) {
  constexpr int64_t kWidestHead = 512;
  const DeltaNet net{
      {.keys = config.count("linear_num_key_heads"), .size = config["linear_key_head_dim"].integer(1, kWidestHead)},
      {.keys = config.count("linear_num_value_heads"), .size = config["linear_value_head_dim"].integer(1, kWidestHead)},
      config["linear_conv_kernel_dim"].integer(1, 6)};
  if (net.values.keys % net.keys.keys != 0)
    config["linear_num_value_heads"].reject("a multiple of linear_num_key_heads");
  if (config["hidden_act"].text() != "silu")
    config.refusals().add(config["hidden_act"], "Gated DeltaNet's activation must be silu.");
  if (const Json gate = config.as_written("output_gate_type"); gate.text("silu") != "silu" && gate.text() != "swish")
    config.refusals().add(gate, "Gated DeltaNet's gate must be swish.");
  return net;
}

// A page has a snapshot of every state, so it is made long enough that its keys and values weigh about as much.
int64_t page_tokens_for(const DeltaNet& net, const Heads& heads, const std::vector<bool>& is_linear) {
  constexpr int64_t kLongestPage = 512;
  const int64_t snapshots = std::ranges::count(is_linear, true) * net.values.keys * net.keys.size * net.values.size;
  const int64_t each_token = std::ranges::count(is_linear, false) * heads.keys * heads.size;
  int64_t tokens = kPageTokens;
  while (tokens < kLongestPage && tokens * each_token < snapshots) tokens *= 2;
  return tokens;
}

ValueId gated_delta_net(Transformer& model, const Path& path, ValueId x, const DeltaNet& net) {
  Builder& b = model.builder();
  const int64_t heads = net.values.keys;
  const int64_t channels = 2 * net.keys.keys * net.keys.size + heads * net.values.size;
  const ValueId mixed = model.linear(path / "in_proj_qkv", x, channels);
  const ValueId gates =
      model.split_heads(model.linear(path / "in_proj_z", x, heads * net.values.size), net.values.size);
  const ValueId rates = model.gate(path / "in_proj_b", x, heads);
  ValueId steps = model.gate(path / "in_proj_a", x, heads);

  model.enter(path, "GatedDeltaNet");
  steps = b.apply(kAdd, {steps, model.tensor(path / "dt_bias", {heads})});
  const ValueId softplus = b.apply(kAdd, {b.apply(kMax, {steps, b.scalar(DType::kF32, 0)}),
                                          b.apply(kLog1p, {b.apply(kExp, {b.apply(kNeg, {b.apply(kAbs, {steps})})})})});
  const ValueId speeds = b.apply(kNeg, {b.apply(kExp, {b.cast(model.tensor(path / "A_log", {heads}), DType::kF32)})});
  const ConstantPtr taps = model.weights().floats((path / "conv1d.weight").text, {channels, 1, net.taps});
  const ValueId recalled =
      model.delta_rule({mixed, model.constant(converted(reshaped(taps, {channels, net.taps}), DType::kF32)),
                        b.apply(kMul, {softplus, speeds}), b.apply(kSigmoid, {rates})},
                       net.keys, net.values);
  const ValueId normed = model.rms_norm(path / "norm", recalled, Gain::kWeight);
  const ValueId gated = model.multiply(normed, model.activate(Activation::kSilu, gates));
  return model.linear(path / "out_proj", b.reshape(gated, {model.tokens(), heads * net.values.size}), model.width());
}

// Each head of q_proj is a query and then a gate.
ValueId gated_attention(Transformer& model, const Path& path, ValueId x, const Attention& attention) {
  const Heads& heads = attention.heads;
  const auto heads_of = [&](const char* name, int64_t count, int64_t size) {
    return model.split_heads(model.linear(path / name, x, count * size, attention.has_qkv_bias), size);
  };
  const ValueId both = heads_of("q_proj", heads.queries, 2 * heads.size);
  const ValueId k = model.rms_norm(path / "k_norm", heads_of("k_proj", heads.keys, heads.size));
  const ValueId v = heads_of("v_proj", heads.keys, heads.size);
  const ValueId mixed =
      model.attend(path, model.rms_norm(path / "q_norm", model.columns(both, 0, heads.size)), k, v, attention);
  const ValueId gates =
      model.builder().reshape(model.columns(both, heads.size, heads.size), model.builder().shape(mixed));
  return model.linear(path / "o_proj", model.multiply(mixed, model.builder().apply(kSigmoid, {gates})), model.width(),
                      attention.has_qkv_bias);
}

Body with_mlp(Transformer& model, const Block& mlp) {
  const Config& config = model.config();
  model.set_norms({config["rms_norm_eps"].non_negative(), Gain::kOnePlusWeight});
  if (!config.flag("attn_output_gate")) config.refusals().add(config["attn_output_gate"], "It must be absent or true.");
  const DeltaNet net = read_delta_net(config);
  const Heads heads = model.heads();
  // Text has one position on all of M-RoPE's axes.
  const RopeId rope = model.add_rope(
      read_rope(config, heads.size, {.may_be_partial = true, .other_keys = {"mrope_section", "mrope_interleaved"}}));
  const std::vector<bool> is_linear = model.layers_of_type(
      "linear_attention", [&](int index) { return (index + 1) % config.count("full_attention_interval") != 0; });
  if (std::ranges::count(is_linear, false) == 0)
    config.refusals().add(config["layer_types"], "One layer at least must be of full_attention.");
  model.set_page_tokens(page_tokens_for(net, heads, is_linear));

  const ValueId x = model.embed();
  model.weights().ignore("mtp.");  // a head that drafts
  const auto mixer = [&](const Layer& layer, ValueId h) {
    return is_linear[layer.index]
               ? gated_delta_net(model, layer / "linear_attn", h, net)
               : gated_attention(model, layer / "self_attn", h, {heads, rope, 0, config.flag("attention_bias")});
  };
  return {model.final_rms_norm("model.norm", pre_norm_layers(model, x, mixer, mlp))};
}

Body qwen3_5(Transformer& model) {
  const Mlp mlp{model.config().width("intermediate_size")};
  return with_mlp(model, [&](const Layer& layer, ValueId h) { return model.gated_mlp(layer / "mlp", h, mlp); });
}

Body qwen3_5_moe(Transformer& model) {
  const Experts experts =
      gated_experts(model, "num_experts", "num_experts_per_tok", "moe_intermediate_size", Activation::kSilu);
  const Mlp shared{model.config().width("shared_expert_intermediate_size")};
  return with_mlp(model, [&](const Layer& layer, ValueId h) {
    const Path path = layer / "mlp";
    const Routing routing = route(model, model.gate(path / "gate", h, experts.count), experts.choices, true);
    const ValueId share = model.builder().apply(kSigmoid, {model.gate(path / "shared_expert_gate", h, 1)});
    const ValueId common = model.multiply(model.gated_mlp(path / "shared_expert", h, shared), share);
    return model.add(mix_experts(model, path / "experts", h, routing, experts), common);
  });
}

}  // namespace

const Family kQwen35{"qwen3_5_text", "Qwen3_5", R"({
  "vocab_size": 248320, "intermediate_size": 12288, "num_attention_heads": 16, "num_key_value_heads": 4,
  "head_dim": 256, "max_position_embeddings": 32768, "partial_rotary_factor": 0.25, "attention_bias": false,
  "attn_output_gate": true, "full_attention_interval": 4, "linear_conv_kernel_dim": 4, "linear_num_key_heads": 16,
  "linear_num_value_heads": 32, "linear_key_head_dim": 128, "linear_value_head_dim": 128
})",
                     qwen3_5};

const Family kQwen35Moe{"qwen3_5_moe_text", "Qwen3_5Moe", R"({
  "vocab_size": 248320, "hidden_size": 2048, "num_hidden_layers": 40, "num_attention_heads": 16,
  "num_key_value_heads": 2, "head_dim": 256, "max_position_embeddings": 32768, "partial_rotary_factor": 0.25,
  "attention_bias": false, "attn_output_gate": true, "full_attention_interval": 4, "linear_conv_kernel_dim": 4,
  "linear_num_key_heads": 16, "linear_num_value_heads": 32, "linear_key_head_dim": 128, "linear_value_head_dim": 128,
  "num_experts": 256, "num_experts_per_tok": 8, "moe_intermediate_size": 512, "shared_expert_intermediate_size": 512
})",
                        qwen3_5_moe};

}  // namespace braze::checkpoint
