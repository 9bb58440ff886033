#include "braze/frontends/checkpoint/import.h"

#include <algorithm>

#include "braze/frontends/checkpoint/family.h"
#include "braze/frontends/checkpoint/sentence_modules.h"
#include "braze/support/text.h"

namespace braze {
namespace checkpoint {
namespace {

constexpr const char* kGenerationConfig = "generation_config.json";
constexpr const char* kCarriedFiles[] = {"tokenizer.json",      "tokenizer_config.json", "special_tokens_map.json",
                                         "chat_template.jinja", "chat_template.json",    "added_tokens.json",
                                         kGenerationConfig,     kModelSettingsFile};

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

ValueId finished_logits(Transformer& model, const Body& body) {
  using enum Function;
  Builder& b = model.builder();
  ValueId logits = model.logits(body.hidden);
  const double divisor = body.logit_divisor * body.logit_cap.value_or(1);
  if (divisor != 1) logits = b.apply(kDiv, {logits, b.scalar(DType::kF32, divisor)});
  return body.logit_cap ? b.apply(kMul, {b.apply(kTanh, {logits}), b.scalar(DType::kF32, *body.logit_cap)}) : logits;
}

void add_output(Transformer& model, const Family& family, const Folder& folder, Checkpoint& result) {
  const Body body = family.body(model);
  const Config& config = model.config();
  if (model.task() == Task::kLanguageModel) return model.builder().output("logits", finished_logits(model, body));
  check_transformer_module(folder, config.refusals(), result.files);
  if (model.task() == Task::kEmbedder) {
    const ValueId vectors = sentence_embeddings(model, body.hidden, folder, result.files);
    return model.builder().output("embeddings", model.builder().cast(vectors, DType::kF32));
  }
  refuse_other_modules(folder, config.refusals());
  const int64_t labels =
      config["id2label"].is_blank() ? config.width("num_labels") : std::ssize(config["id2label"].keys());
  model.builder().output("logits", family.classify(model, body.hidden, labels));
}

void refuse_unused(const std::vector<std::string>& unused, const std::string& architecture, Refusals& refusals) {
  if (unused.empty()) return;
  const std::span shown(unused.data(), std::min<size_t>(unused.size(), 3));
  refusals.lines.push_back(fmt::format(
      "the {} that config.json describes has no use for {}{}. Check that the config is this model's, or remove what "
      "isn't needed.",
      architecture, join(shown, ", ", in_quotes),
      unused.size() > shown.size() ? fmt::format(" and {} more tensors", unused.size() - shown.size()) : ""));
}

void set_start_id(const Json& given, Checkpoint& checkpoint) {
  for (const Json& item : given.items_or_itself()) {
    const int64_t id = item.integer(-kMaxExtent, kMaxExtent);
    if (id >= 0 && id < checkpoint.vocabulary) checkpoint.start_id = id;
  }
}

// Its graph and its sizes, unless anything is refused.
Checkpoint read_model(const Folder& folder, const Json& settings, const std::optional<FoundFamily>& found,
                      Refusals& refusals) {
  const std::optional<Quantization> quantization = read_quantization(folder, settings, refusals);
  if (folder.has("adapter_config.json") &&
      (folder.has("adapter_model.safetensors") || folder.has("adapter_model.bin"))) {
    refusals.lines.emplace_back(
        "adapter_config.json describes an adapter beside the model, which is not supported. Merge it with PEFT's "
        "merge_and_unload(), or if it is merged already, remove that file.");
  }
  if (!found) return {};
  const Family& family = found->family;
  const Config config(found->settings, std::array{family.keys, family.shared_keys[0], family.shared_keys[1]}, refusals);
  if (const Json is_causal = found->settings["is_causal"]; is_causal.boolean(family.generates) != family.generates) {
    refusals.add(is_causal, fmt::format("It must be absent or {}.", family.generates));
  }
  Checkpoint result{.task = found->task, .architecture = found->architecture(), .overflows_f16 = family.overflows_f16};
  Transformer model(
      result.graph, config,
      [&] {
        return Weights(TensorStore(folder, settings["transformers_weights"]), family.naming, quantization,
                       family.overflows_f16);
      },
      found->task, family.naming);
  model.tie_embeddings(found->ties_embeddings.otherwise(config["tie_word_embeddings"]).boolean());
  try {
    add_output(model, family, folder, result);
  } catch (const InternalError&) {
    throw;
  } catch (const Error&) {
    // Tensors that don't fit may well follow from what has been refused.
    if (refusals.lines.empty()) throw;
  }
  if (!refusals.lines.empty()) return {};
  if (found->is_multimodal) model.weights().ignore_other_parts();
  refuse_unused(model.weights().unused(), result.architecture, refusals);
  result.vocabulary = model.vocabulary();
  result.context_limit =
      found->task == Task::kLanguageModel ? model.context_limit() : longest_text(folder, model.context_limit());
  result.short_context = model.short_context();
  result.window = model.widest_window();
  set_start_id(settings["bos_token_id"].otherwise(config.nullable("bos_token_id")), result);
  return result;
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

int64_t page_tokens_of(std::span<const SymbolInfo> symbols) {
  const auto pinned = std::ranges::find(symbols, kPageTokensSymbol, &SymbolInfo::name);
  return pinned != symbols.end() ? pinned->bounds.max : kPageTokens;
}

Checkpoint import_checkpoint(const std::string& folder, const CheckpointOptions& options) {
  using namespace checkpoint;
  const Folder files(folder, options.on_file);
  const Json settings = read_config_file(files);
  Refusals refusals;
  const std::optional<FoundFamily> found = find_family(settings, files.has(kModulesFile), refusals);
  Checkpoint result = read_model(files, settings, found, refusals);
  if (!refusals.lines.empty()) unsupported("{}", join(refusals.lines, "\n"));
  if (settings["auto_map"]["AutoModelForCausalLM"] || settings["auto_map"]["AutoModel"]) {
    options.reporter.note(
        fmt::format("The checkpoint comes with code of its own, which is never run: it is read as a plain {}.",
                    result.architecture));
  }
  if (found->is_multimodal) options.reporter.note("the checkpoint is multimodal, and only its text model is compiled.");
  if (result.task == Task::kEmbedder && !files.has(kModulesFile)) {
    options.reporter.note(
        "the checkpoint has no modules.json to say how it embeds, so it gives the mean of a text's tokens.");
  }
  for (const char* name : kCarriedFiles) {
    if (files.has(name)) result.files[name] = files.text(name);
  }
  if (result.task == Task::kClassifier)
    result.files["config.json"] = files.text("config.json");  // for its score's activation
  Json stop_ids = settings["eos_token_id"].otherwise(found->settings["eos_token_id"]);
  if (const auto file = result.files.find(kGenerationConfig); file != result.files.end()) {
    const Json generation = Json::parse(file->second, kGenerationConfig);
    stop_ids = generation["eos_token_id"].otherwise(stop_ids);
    set_start_id(generation["bos_token_id"], result);
  }
  add_stop_ids(stop_ids, result);
  return result;
}

std::vector<std::string> check_checkpoint(const std::string& folder) {
  using namespace checkpoint;
  const Folder files(folder, {});
  Refusals refusals;
  try {
    const Json settings = read_config_file(files);
    read_model(files, settings, find_family(settings, files.has(kModulesFile), refusals), refusals);
  } catch (const UnsupportedError& error) {
    refusals.lines.emplace_back(error.what());
  }
  return refusals.lines;
}

}  // namespace braze
