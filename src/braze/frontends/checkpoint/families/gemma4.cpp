// Gemma 4: wider heads where a layer sees all, keys that later layers share, inputs for each layer, and experts.
#include <algorithm>
#include <cmath>

#include "braze/frontends/checkpoint/families/gemma.h"
#include "braze/frontends/checkpoint/family.h"
#include "braze/frontends/checkpoint/layers/experts.h"
#include "braze/frontends/checkpoint/settings.h"

namespace braze::checkpoint {
namespace {

using enum Function;

// Of the layers that see all. Files give it for each of those, or once.
Heads global_heads(const Transformer& model, const std::vector<bool>& slides) {
  const Config& config = model.config();
  Heads heads = model.heads();
  const Json by_layer = config.as_written("per_layer_config");
  if (!by_layer.is_written()) {
    heads.size = config.count("global_head_dim");
    if (config.flag("attention_k_eq_v"))
      heads.keys = config["num_global_key_value_heads"].integer(1, kMaxCount, heads.keys);
  }
  std::vector<bool> is_listed(slides.size());
  for (const std::string& key : by_layer.keys()) {
    Settings own(by_layer[key]);
    const Heads usual = model.heads();
    const Heads given{usual.queries, own["num_key_value_heads"].integer(1, kMaxCount, usual.keys),
                      own["head_dim"].integer(1, kMaxCount, usual.size)};
    own.refuse_unknown(config.refusals());
    const size_t index = std::strtoull(key.c_str(), nullptr, 10);
    const bool differs =
        std::ranges::count(is_listed, true) > 0 && (given.keys != heads.keys || given.size != heads.size);
    if (index >= slides.size() || slides[index] || differs)
      by_layer[key].reject("the same for all layers of full_attention, and absent for others");
    is_listed[index] = true;
    heads = given;
  }
  is_listed.flip();
  if (!by_layer.is_blank() && is_listed != slides) by_layer.reject("the same for all layers of full_attention");
  if (heads.queries % heads.keys != 0) config["num_attention_heads"].reject("a multiple of each layer's heads of keys");
  return heads;
}

// [tokens, layers, width], from a table of its own and from the first embedding.
ValueId per_layer_inputs(Transformer& model, ValueId x, int64_t width) {
  const int64_t all = model.config().count("num_hidden_layers") * width;
  const int64_t ids = model.config()["vocab_size_per_layer_input"].integer(model.vocabulary(), kMaxWidth);
  const ValueId own = model.scale(model.look_up("model.embed_tokens_per_layer", model.ids(), ids, all, kEmbeddingKind),
                                  std::sqrt(width));
  const ValueId projected =
      model.scale(model.linear("model.per_layer_model_projection", x, all), 1 / std::sqrt(model.width()));
  const ValueId normed = model.rms_norm("model.per_layer_projection_norm", model.split_heads(projected, width));
  return model.scale(model.add(normed, model.split_heads(own, width)), std::sqrt(0.5));
}

ValueId expert_block(Transformer& model, const Layer& layer, ValueId x, const Experts& experts) {
  const Path router = layer / "router";
  const ValueId unit = model.rms_norm(router / "norm", x, Gain::kNone);
  const ValueId scaled =
      model.scale(model.multiply(unit, model.tensor(router / "scale", {model.width()})), 1 / std::sqrt(model.width()));
  Routing routing = route(model, model.gate(router / "proj", scaled, experts.count), experts.choices, true);
  const ValueId scales =
      model.builder().take(model.tensor(router / "per_expert_scale", {experts.count}), routing.experts, 0);
  routing.weights = model.builder().apply(kMul, {routing.weights, scales});
  const ValueId h =
      mix_experts(model, layer / "experts", model.rms_norm(layer / "pre_feedforward_layernorm_2", x), routing, experts);
  return model.rms_norm(layer / "post_feedforward_layernorm_2", h);
}

Body gemma4(Transformer& model) {
  const Config& config = model.config();
  if (const Json both_ways = config["use_bidirectional_attention"];
      !both_ways.is_blank() && !both_ways.equals("\"vision\"")) {
    config.refusals().add(both_ways, "Text must attend only to what is before it.");
  }
  if (!config["rope_scaling"].is_blank())
    config.refusals().add(config["rope_scaling"], "Move it into rope_parameters.");
  std::vector<bool> slides = model.layers_of_type("sliding_attention", [](int index) { return (index + 1) % 6 != 0; });
  slides.back() = false;
  const bool has_bias = config.flag("attention_bias");
  std::array<Attention, 2> kinds{{{.heads = global_heads(model, slides), .scale = 1},
                                  {.heads = model.heads(), .window = model.window(), .scale = 1}}};
  kinds[0].rope = model.add_rope(read_layer_rope(config, "full_attention", kinds[0].heads.size, "rope_theta", false));
  kinds[1].rope =
      model.add_rope(read_layer_rope(config, "sliding_attention", kinds[1].heads.size, "rope_theta", false));
  const int64_t first_sharing = std::ssize(slides) - config["num_kv_shared_layers"].integer(0, std::ssize(slides) - 1);
  const int64_t input_width = config["hidden_size_per_layer_input"].integer(0, kMaxCount);
  const Activation activation = model.activation("hidden_activation");
  std::optional<Experts> experts;
  if (config.flag("enable_moe_block"))
    experts = gated_experts(model, "num_experts", "top_k_experts", "moe_intermediate_size", activation);

  ValueId x = model.scale(model.embed(), std::sqrt(model.width()));
  const ValueId inputs = input_width > 0 ? per_layer_inputs(model, x, input_width) : x;
  std::array<std::optional<std::pair<ValueId, ValueId>>, 2> latest;  // keys and values, for each kind of layer
  for (const Layer& layer : model.layers()) {
    const Path path = layer / "self_attn";
    const Attention& attention = kinds[slides[layer.index] ? 1 : 0];
    auto& keys_and_values = latest[slides[layer.index] ? 1 : 0];
    const bool shares = layer.index >= first_sharing;
    ValueId h = model.rms_norm(layer / "input_layernorm", x);
    const auto heads_of = [&](const char* name, int64_t count) {
      return model.split_heads(model.linear(path / name, h, count * attention.heads.size, has_bias),
                               attention.heads.size);
    };
    const ValueId q = model.rms_norm(path / "q_norm", heads_of("q_proj", attention.heads.queries));
    if (!shares) {
      const ValueId k = heads_of("k_proj", attention.heads.keys);
      const ValueId v =
          config.flag("attention_k_eq_v") && !slides[layer.index] ? k : heads_of("v_proj", attention.heads.keys);
      keys_and_values = {model.rms_norm(path / "k_norm", k), model.rms_norm(path / "v_norm", v, Gain::kNone)};
    }
    if (!keys_and_values)
      config["num_kv_shared_layers"].reject("few enough that each kind of layer has keys of its own");
    for (const char* name : {"k_proj.", "v_proj.", "k_norm."}) {
      if (shares) model.weights().ignore((path / name).text);
    }
    h = model.linear(path / "o_proj", model.attend(path, q, keys_and_values->first, keys_and_values->second, attention),
                     model.width(), has_bias);
    x = model.residual(layer, x, model.rms_norm(layer / "post_attention_layernorm", h));

    const int64_t mlp_width =
        config.width("intermediate_size") * (shares && config.flag("use_double_wide_mlp") ? 2 : 1);
    h = model.gated_mlp(layer / "mlp", model.rms_norm(layer / "pre_feedforward_layernorm", x), {mlp_width, activation});
    if (experts) {
      h = model.rms_norm(layer / "post_feedforward_layernorm_1", h);
      h = model.add(h, expert_block(model, layer, x, *experts));
    }
    x = model.residual(layer, x, model.rms_norm(layer / "post_feedforward_layernorm", h));
    if (input_width > 0) {
      const ValueId own =
          model.builder().reshape(model.builder().slice(inputs, 1, layer.index, 1), {model.tokens(), input_width});
      h = model.multiply(model.activate(activation, model.linear(layer / "per_layer_input_gate", x, input_width)), own);
      h = model.linear(layer / "per_layer_projection", h, model.width());
      x = model.residual(layer, x, model.rms_norm(layer / "post_per_layer_input_norm", h));
    }
    x = model.multiply(x, model.tensor(layer / "layer_scalar", {1}));
  }
  const Json cap = config["final_logit_softcapping"];
  return {model.final_rms_norm("model.norm", x), 1, cap ? std::optional(cap.positive()) : std::nullopt};
}

constexpr std::string_view kGemma4Keys = R"({
  "vocab_size": 262144, "num_hidden_layers": 30,
  "rope_parameters": {
    "sliding_attention": {"rope_theta": 1e4},
    "full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6}},
  "global_head_dim": 512, "num_global_key_value_heads": null, "per_layer_config": null, "attention_k_eq_v": false,
  "num_kv_shared_layers": 0, "use_double_wide_mlp": false, "use_bidirectional_attention": null,
  "vocab_size_per_layer_input": 262144,
  "enable_moe_block": false, "num_experts": null, "top_k_experts": null, "moe_intermediate_size": null
})";

}  // namespace

const Family kGemma4{.model_type = "gemma4_text",
                     .name = "Gemma4",
                     .keys = R"({"sliding_window": 512, "hidden_size_per_layer_input": 256})",
                     .body = gemma4,
                     .overflows_f16 = true,
                     .shared_keys = {kGemma4Keys, kGemmaKeys}};

const Family kGemma4Unified{
    .model_type = "gemma4_unified_text",
    .name = "Gemma4Unified",
    .keys = R"({"sliding_window": 1024, "hidden_size_per_layer_input": 0, "max_position_embeddings": 262144})",
    .body = gemma4,
    .overflows_f16 = true,
    .shared_keys = {kGemma4Keys, kGemmaKeys}};

}  // namespace braze::checkpoint
