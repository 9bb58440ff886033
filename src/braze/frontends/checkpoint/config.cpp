#include "braze/frontends/checkpoint/config.h"

#include "braze/support/error.h"

namespace braze::checkpoint {
namespace {

constexpr std::string_view kCommonKeys = R"({
  "vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 11008, "num_hidden_layers": 32,
  "num_attention_heads": 32, "num_key_value_heads": null, "head_dim": null, "hidden_act": "silu", "rms_norm_eps": 1e-6,
  "max_position_embeddings": 2048, "original_max_position_embeddings": null, "rope_theta": 10000,
  "rope_parameters": null, "rope_scaling": null, "partial_rotary_factor": null,
  "sliding_window": null, "use_sliding_window": null, "layer_types": null,
  "tie_word_embeddings": false, "pad_token_id": null, "bos_token_id": null,
  "id2label": null, "num_labels": 2
})";

// Keys that change the maths, in transformers or in a fork that kept the family's name, unless they have this value.
constexpr std::pair<std::string_view, std::string_view> kFixedSettings[] = {
    {"is_encoder_decoder", "false"},
    {"add_cross_attention", "false"},
    {"use_bidirectional_attention", "false"},
    {"attention_chunk_size", "null"},
    {"dual_chunk_attention_config", "null"},
    {"per_layer_config", "{}"},
    {"configuration_files", "[]"},
    {"num_kv_shared_layers", "0"},
    {"pruned_heads", "{}"},
    {"rope_interleaved", "false"},
    {"alibi", "false"},
    {"clip_qkv", "null"},
    {"attn_logit_softcapping", "null"},
    {"final_logit_softcapping", "null"},
    {"attention_multiplier", "null"},
    {"embedding_multiplier", "1"},
    {"residual_multiplier", "1"},
    {"logits_scaling", "1"},
    {"logit_scale", "1"},
};

}  // namespace

Config::Config(Json written, std::span<const std::string_view> keys, Refusals& refusals)
    : written_(std::move(written)), common_keys_(Json::parse(kCommonKeys, "config.json")), refusals_(refusals) {
  for (const std::string_view each : keys) {
    if (!each.empty()) keys_.push_back(Json::parse(each, "config.json"));
  }
  for (const auto& [key, neutral] : kFixedSettings) {
    const Json setting = written_[key];
    if (!setting || setting.equals(neutral) || family_key(key).is_written()) continue;
    refusals.add(setting, fmt::format("It must be absent or {}.", neutral));
  }
}

Json Config::as_written(std::string_view key) const {
  const Json alias = family_key("aliases")[key];
  return alias && !written_[key] ? written_[alias.text()] : written_[key];
}

Json Config::family_key(std::string_view key) const {
  for (const Json& each : keys_) {
    if (each[key].is_written()) return each[key];
  }
  return keys_.front()[key];
}

Json Config::default_of(std::string_view key) const {
  if (Json own = family_key(key); own.is_written()) return own;
  if (!common_keys_[key].is_written()) internal_error("the family doesn't name the key {}", key);
  return common_keys_[key];
}

}  // namespace braze::checkpoint
