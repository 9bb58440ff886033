#include "braze/frontends/checkpoint/import.h"

#include <algorithm>

#include "braze/frontends/checkpoint/decoder.h"
#include "braze/support/text.h"

namespace braze {
namespace checkpoint {
namespace {

constexpr int64_t kDefaultContext = 4096;
constexpr const char* kGenerationConfig = "generation_config.json";
constexpr const char* kCarriedFiles[] = {"tokenizer.json",      "tokenizer_config.json", "special_tokens_map.json",
                                         "chat_template.jinja", "chat_template.json",    "added_tokens.json",
                                         kGenerationConfig};

Json read_config_file(const Folder& folder) {
  if (folder.has("config.json")) return folder.json("config.json");
  if (folder.has("adapter_config.json")) {
    unsupported(
        "{} holds an adapter, and not a whole model. Merge it into its base model with PEFT's "
        "merge_and_unload(), and save that.",
        folder.describe());
  }
  fail("the folder {} has no config.json. Give a Hugging Face checkpoint's folder{}.", folder.describe(),
       folder.has("snapshots") ? ": in a hub cache, that is one of those under snapshots/" : ", or an .onnx file");
}

struct Decoder {
  DecoderConfig config;
  DecoderWeights weights;
};

// None if anything is refused.
std::optional<Decoder> read_decoder(const Folder& folder, const Json& settings, Refusals& refusals) {
  std::optional<DecoderConfig> config = read_config(settings, refusals);
  const std::optional<Quantization> quantization = read_quantization(folder, settings, refusals);
  if (folder.has("adapter_config.json") &&
      (folder.has("adapter_model.safetensors") || folder.has("adapter_model.bin"))) {
    refusals.lines.emplace_back(
        "adapter_config.json describes an adapter beside the model, which is not supported. Merge it with PEFT's "
        "merge_and_unload(), or if it is merged already, remove that file.");
  }
  if (!config || !refusals.lines.empty()) return std::nullopt;
  TensorStore store(folder, settings["transformers_weights"]);
  DecoderWeights weights = read_weights(store, *config, quantization, refusals);
  if (!refusals.lines.empty()) return std::nullopt;
  return Decoder{std::move(*config), std::move(weights)};
}

DecoderLimits choose_limits(const CheckpointOptions& options, int64_t context_limit) {
  if (options.max_context < 0) fail("--max-context is {}, and must be positive.", options.max_context);
  if (options.max_context > context_limit) {
    fail(
        "--max-context is {}, but this model was made for at most {} tokens, by max_position_embeddings and the RoPE "
        "scaling in its config.json. Lower it.",
        options.max_context, context_limit);
  }
  if (options.max_sequences < 1 || options.max_sequences > kMaxExtent) {
    fail("--max-sequences is {}, and must be from 1 to {}.", options.max_sequences, kMaxExtent);
  }
  return {options.max_context > 0 ? options.max_context : std::min(kDefaultContext, context_limit),
          options.max_sequences};
}

// An id outside the vocabulary, such as -1 for "none", can never be generated.
void add_stop_ids(const Json& given, Checkpoint& checkpoint) {
  for (const Json& item : given.items_or_itself()) {
    const int64_t id = item.integer(-kMaxExtent, kMaxExtent);
    if (id >= 0 && id < checkpoint.vocabulary && std::ranges::count(checkpoint.stop_ids, id) == 0) {
      checkpoint.stop_ids.push_back(id);
    }
  }
}

}  // namespace
}  // namespace checkpoint

Checkpoint import_checkpoint(const std::string& folder, const CheckpointOptions& options) {
  using namespace checkpoint;
  const Folder files(folder, options.on_file);
  const Json settings = read_config_file(files);
  Refusals refusals;
  const std::optional<Decoder> decoder = read_decoder(files, settings, refusals);
  if (!decoder) unsupported("{}", join(refusals.lines, "\n"));
  const DecoderConfig& config = decoder->config;
  if (settings["auto_map"]["AutoModelForCausalLM"]) {
    options.reporter.note(
        fmt::format("The checkpoint comes with code of its own, which is never run: it is read as a "
                    "plain {}.",
                    config.architecture));
  }

  const DecoderLimits limits = choose_limits(options, config.rope.context_limit);
  Checkpoint result{
      .module = build_decoder(config, decoder->weights, limits, options.precision),
      .architecture = config.architecture,
      .vocabulary = config.vocabulary,
      .max_context = limits.context,
  };
  for (const char* name : kCarriedFiles) {
    if (files.has(name)) result.files[name] = files.text(name);
  }
  Json stop_ids = settings["eos_token_id"];
  if (const auto found = result.files.find(kGenerationConfig); found != result.files.end()) {
    stop_ids = Json::parse(found->second, kGenerationConfig)["eos_token_id"].otherwise(stop_ids);
  }
  add_stop_ids(stop_ids, result);
  return result;
}

std::vector<std::string> check_checkpoint(const std::string& folder) {
  using namespace checkpoint;
  const Folder files(folder, {});
  Refusals refusals;
  try {
    read_decoder(files, read_config_file(files), refusals);
  } catch (const UnsupportedError& error) {
    refusals.lines.emplace_back(error.what());
  }
  return refusals.lines;
}

}  // namespace braze
