#include "braze/frontends/checkpoint/family.h"

#include <algorithm>
#include <boost/algorithm/string/predicate.hpp>

#include "braze/support/text.h"

namespace braze::checkpoint {
namespace {

constexpr const Family* kFamilies[] = {
    &kLlama,     &kMistral, &kQwen2,   &kQwen3,      &kGemma2,     &kGemma3,  &kGemma4,    &kGemma4Unified, &kPhi3,
    &kGranite,   &kOlmo2,   &kSmolLm3, &kMinistral3, &kGpt2,       &kMixtral, &kQwen3Moe,  &kGptOss,        &kQwen35,
    &kQwen35Moe, &kBert,    &kRoberta, &kXlmRoberta, &kDistilBert, &kMpNet,   &kModernBert};

// A model whose text_config is that of its text model.
struct Multimodal {
  std::string_view model_type;
  std::string_view text_type;  // unless that names one
  bool ties_embeddings;
};
constexpr Multimodal kMultimodals[] = {{"gemma3", "gemma3_text", true},
                                       {"gemma4", "gemma4_text", true},
                                       {"gemma4_unified", "gemma4_unified_text", true},
                                       {"mistral3", "mistral", true},
                                       {"qwen3_5", "qwen3_5_text", false},
                                       {"qwen3_5_moe", "qwen3_5_moe_text", false}};

// What one of transformers' classes is for, if it is this family's. The first Llama checkpoints say LLaMAForCausalLM.
std::optional<Task> task_of(const Family& family, const std::string& architecture, bool has_modules) {
  const auto is = [&](std::string_view ending) {
    return boost::iequals(architecture, fmt::format("{}{}", family.name, ending));
  };
  if (is("ForSequenceClassification"))
    return family.classify != nullptr ? std::optional(Task::kClassifier) : std::nullopt;
  if (family.generates && (architecture.empty() || is("ForCausalLM") || is("LMHeadModel"))) {
    return has_modules ? Task::kEmbedder : Task::kLanguageModel;
  }
  const bool is_bare =
      architecture.empty() || is("Model") || is("TextModel") || is("ForMaskedLM") || is("ForPreTraining");
  return is_bare && (has_modules || !family.generates) ? std::optional(Task::kEmbedder) : std::nullopt;
}

}  // namespace

std::string FoundFamily::architecture() const {
  const char* generating = &family == &kGpt2 ? "LMHeadModel" : "ForCausalLM";
  return fmt::format("{}{}", family.name,
                     task == Task::kLanguageModel ? generating
                     : task == Task::kEmbedder    ? "Model"
                                                  : "ForSequenceClassification");
}

std::optional<FoundFamily> find_family(const Json& config, bool has_modules, Refusals& refusals) {
  Json type = config["model_type"];
  std::vector<std::string> named;
  for (const Json& name : config["architectures"].items()) named.push_back(name.text());
  if (!type && named.empty()) type.reject("the model's family, such as \"llama\"");

  const Multimodal* whole = std::ranges::find(kMultimodals, type.text(""), &Multimodal::model_type);
  const bool generates =
      named.empty() || named.front().ends_with("ForConditionalGeneration") || named.front().ends_with("ForCausalLM");
  if (whole != std::end(kMultimodals) && generates && !has_modules) {
    const Json text = config["text_config"];
    if (!text.is_object()) text.reject("the text model's settings");
    type = text["model_type"];
    const Json ties = config["tie_word_embeddings"].otherwise(
        whole->ties_embeddings ? Json::parse(R"({"ties": true})", "")["ties"] : text["tie_word_embeddings"]);
    for (const Family* family : kFamilies) {
      if (family->generates && family->model_type == type.text(whole->text_type))
        return FoundFamily{*family, Task::kLanguageModel, text, ties, true};
    }
  } else {
    for (const Family* family : kFamilies) {
      if (type && type.text() != family->model_type) continue;
      for (const std::string& name : named.empty() ? std::vector<std::string>(1) : named) {
        if (const auto task = task_of(*family, name, has_modules))
          return FoundFamily{*family, *task, config, config["tie_word_embeddings"]};
      }
    }
  }
  refusals.lines.push_back(fmt::format(
      "the architecture{}{} is not supported. Checkpoints of {} are, as language models, embedders or rerankers; "
      "export any other model to ONNX.",
      named.empty() ? "" : " " + in_quotes(named.front()), type ? " of model_type " + in_quotes(type.text()) : "",
      join(kFamilies, ", ", [](const Family* family) { return family->model_type; })));
  return std::nullopt;
}

}  // namespace braze::checkpoint
