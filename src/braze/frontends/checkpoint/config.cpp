#include "braze/frontends/checkpoint/config.h"

#include <algorithm>
#include <boost/algorithm/string/predicate.hpp>

#include "braze/shape/dim.h"
#include "braze/support/text.h"

namespace braze::checkpoint {
namespace {

// Far beyond any model, and small enough that products of sizes can't overflow.
constexpr int64_t kMaxWidth = int64_t{1} << 24;
constexpr int64_t kMaxHeads = 4096;
constexpr int64_t kMaxLayers = 4096;

enum class Bias : uint8_t { kNever, kAlways, kIfAsked };
enum class Windows : uint8_t { kNever, kEveryLayer, kLaterLayersIfAsked };

// How the families differ, with transformers' defaults for the keys that a file may leave out.
struct Family {
  std::string_view model_type;
  std::string_view architecture;
  int64_t mlp_width = 0;
  int64_t positions = 0;
  std::optional<int64_t> kv_heads;
  std::optional<int64_t> head_size;
  int64_t vocabulary = 32'000;
  Bias qkv_bias = Bias::kNever;
  Bias output_bias = Bias::kNever;
  Bias mlp_bias = Bias::kNever;
  Windows windows = Windows::kNever;
  bool has_qk_norms = false;
};

constexpr Family kFamilies[] = {
    {.model_type = "llama",
     .architecture = "LlamaForCausalLM",
     .mlp_width = 11'008,
     .positions = 2048,
     .qkv_bias = Bias::kIfAsked,
     .output_bias = Bias::kIfAsked,
     .mlp_bias = Bias::kIfAsked},
    {.model_type = "mistral",
     .architecture = "MistralForCausalLM",
     .mlp_width = 14'336,
     .positions = 131'072,
     .kv_heads = 8,
     .windows = Windows::kEveryLayer},
    {.model_type = "qwen2",
     .architecture = "Qwen2ForCausalLM",
     .mlp_width = 22'016,
     .positions = 32'768,
     .kv_heads = 32,
     .vocabulary = 151'936,
     .qkv_bias = Bias::kAlways,
     .windows = Windows::kLaterLayersIfAsked},
    {.model_type = "qwen3",
     .architecture = "Qwen3ForCausalLM",
     .mlp_width = 22'016,
     .positions = 32'768,
     .kv_heads = 32,
     .head_size = 128,
     .vocabulary = 151'936,
     .qkv_bias = Bias::kIfAsked,
     .output_bias = Bias::kIfAsked,
     .windows = Windows::kLaterLayersIfAsked,
     .has_qk_norms = true},
};

// Keys that change the maths, in transformers or in a fork that kept the family's name, unless they have this value.
constexpr std::pair<std::string_view, std::string_view> kFixedSettings[] = {
    {"is_causal", "true"},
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

const Family* find_family(const Json& config, Refusals& refusals) {
  const Json type = config["model_type"];
  const std::vector<Json> named = config["architectures"].items();
  // The first Llama checkpoints say LLaMAForCausalLM.
  const auto is_named = [&](const Family& family) {
    return std::ranges::any_of(named,
                               [&](const Json& name) { return boost::iequals(name.text(), family.architecture); });
  };
  if (!type && named.empty()) type.reject("the model's family, such as \"llama\"");
  for (const Family& family : kFamilies) {
    if ((!type || type.text() == family.model_type) && (named.empty() || is_named(family))) return &family;
  }
  const std::string architecture = named.empty() ? "" : " " + in_quotes(named.front().text());
  refusals.lines.push_back(
      fmt::format("the architecture{}{} is not supported. Checkpoints of {} are; export any other model to ONNX.",
                  architecture, type ? " of model_type " + in_quotes(type.text()) : "",
                  join(kFamilies, ", ", [](const Family& family) { return family.architecture; })));
  return nullptr;
}

void read_heads(const Json& config, const Family& family, DecoderConfig& decoder) {
  decoder.heads = config["num_attention_heads"].integer(1, kMaxHeads, 32);
  const Json kv_heads = config["num_key_value_heads"];
  decoder.kv_heads =
      kv_heads.integer(1, kMaxHeads, kv_heads.is_written() ? decoder.heads : family.kv_heads.value_or(decoder.heads));
  if (decoder.heads % decoder.kv_heads != 0) {
    kv_heads.reject(fmt::format("a divisor of num_attention_heads, which is {}", decoder.heads));
  }
  const Json head_size = config["head_dim"];
  decoder.head_size =
      head_size.integer(2, kMaxWidth / kMaxHeads, family.head_size.value_or(decoder.width / decoder.heads));
  if (decoder.head_size == 0 || decoder.head_size % 2 != 0) {
    head_size.reject(fmt::format("even, for RoPE: heads have {} elements", decoder.head_size));
  }
}

std::vector<int64_t> read_windows(const Json& config, const Family& family, int64_t context_limit, Refusals& refusals) {
  const int64_t layers = config["num_hidden_layers"].integer(1, kMaxLayers, 32);
  const Json size = config["sliding_window"];
  int64_t window = 0;
  int64_t first_sliding = 0;
  if (family.windows == Windows::kNever) {
    // transformers ignores it in a prompt, and then applies it in the cache.
    if (size.integer(0, INT64_MAX, context_limit) < context_limit && config["use_sliding_window"].boolean(true)) {
      refusals.add(size, "A Llama has no window: remove it, or to have it honoured, make the model a Mistral.");
    }
  } else if (family.windows == Windows::kEveryLayer) {
    window = size.integer(1, INT64_MAX, size.is_written() ? 0 : 4096);
  } else if (config["use_sliding_window"].boolean(false)) {
    window = size.integer(1, INT64_MAX, size.is_written() ? 0 : 4096);
    first_sliding = config["max_window_layers"].integer(0, INT64_MAX, 28);
  }

  std::vector<int64_t> windows(layers, window);
  const Json listed = config["layer_types"];
  if (!listed) {
    std::fill_n(windows.begin(), std::min(first_sliding, layers), 0);
    return windows;
  }
  const std::vector<Json> types = listed.items();
  if (std::ssize(types) != layers) listed.reject(fmt::format("a list of {}, one for each layer", layers));
  for (size_t layer = 0; layer < types.size(); ++layer) {
    const std::string type = types[layer].text();
    if (type == "full_attention") {
      windows[layer] = 0;
    } else if (type != "sliding_attention") {
      refusals.add(types[layer], "The layer types are full_attention and sliding_attention.");
      break;
    } else if (window == 0) {
      types[layer].reject("full_attention, since sliding_window and use_sliding_window give this model no window");
    }
  }
  return windows;
}

void refuse_other_maths(const Json& config, Refusals& refusals) {
  const Json activation = config["hidden_act"];
  if (const std::string name = activation.text("silu"); name != "silu" && name != "swish") {
    refusals.add(activation, "The activation must be silu.");
  }
  for (const auto& [key, neutral] : kFixedSettings) {
    if (const Json setting = config[key]; setting && !setting.equals(neutral)) {
      refusals.add(setting, fmt::format("It must be absent or {}.", neutral));
    }
  }
}

}  // namespace

std::optional<DecoderConfig> read_config(const Json& config, Refusals& refusals) {
  const Family* family = find_family(config, refusals);
  if (family == nullptr) return std::nullopt;
  const auto has_bias = [&](Bias rule, std::string_view key) {
    return rule == Bias::kIfAsked ? config[key].boolean(false) : rule == Bias::kAlways;
  };
  DecoderConfig decoder{
      .architecture = std::string(family->architecture),
      .vocabulary = config["vocab_size"].integer(1, kMaxWidth, family->vocabulary),
      .width = config["hidden_size"].integer(1, kMaxWidth, 4096),
      .mlp_width = config["intermediate_size"].integer(1, kMaxWidth, family->mlp_width),
      .norm_epsilon = config["rms_norm_eps"].non_negative(1e-6),
      .has_qkv_bias = has_bias(family->qkv_bias, "attention_bias"),
      .has_output_bias = has_bias(family->output_bias, "attention_bias"),
      .has_mlp_bias = has_bias(family->mlp_bias, "mlp_bias"),
      .has_qk_norms = family->has_qk_norms,
      .ties_embeddings = config["tie_word_embeddings"].boolean(false),
  };
  read_heads(config, *family, decoder);
  const int64_t positions = config["max_position_embeddings"].integer(1, kMaxExtent, family->positions);
  decoder.rope = read_rope(config, decoder.head_size, positions, refusals);
  decoder.windows = read_windows(config, *family, decoder.rope.context_limit, refusals);
  refuse_other_maths(config, refusals);
  return decoder;
}

}  // namespace braze::checkpoint
