#include "braze/frontends/checkpoint/sentence_modules.h"

#include <algorithm>

#include "braze/frontends/checkpoint/layers/pooling.h"
#include "braze/frontends/checkpoint/settings.h"
#include "braze/frontends/codes.h"
#include "braze/support/text.h"

namespace braze::checkpoint {
namespace {

using enum Function;

struct PoolingName {
  Pooling pooling;
  std::string_view name;
  std::string_view older_key;
};
constexpr PoolingName kPoolings[] = {
    {Pooling::kFirst, "cls", "pooling_mode_cls_token"},
    {Pooling::kMax, "max", "pooling_mode_max_tokens"},
    {Pooling::kMean, "mean", "pooling_mode_mean_tokens"},
    {Pooling::kMeanBySqrtLength, "mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens"},
    {Pooling::kWeightedMean, "weightedmean", "pooling_mode_weightedmean_tokens"},
    {Pooling::kLast, "lasttoken", "pooling_mode_lasttoken"},
};

// "torch.nn.modules.activation.Tanh" is "Tanh".
std::string class_name(const Json& setting, std::optional<std::string_view> usual = {}) {
  const std::string name = setting.text(usual);
  return name.substr(name.rfind('.') + 1);
}

// Empty for a class that comes with the model, whatever it is called.
std::string module_class(const Json& module) {
  return module["type"].text().starts_with("sentence_transformers.") ? class_name(module["type"]) : "";
}

// Older versions named it for the family.
std::optional<std::string> transformer_module_file(const Folder& folder) {
  for (const char* family : {"bert", "roberta", "distilbert", "xlm-roberta"}) {
    if (std::string name = fmt::format("sentence_{}_config.json", family); folder.has(name)) return name;
  }
  return std::nullopt;
}

// Those after the transformer.
std::vector<Json> later_modules(const Folder& folder, Refusals& refusals) {
  if (!folder.has(kModulesFile)) return {};
  std::vector<Json> modules = Json::parse_list(folder.text(kModulesFile), kModulesFile).items();
  if (modules.empty()) fail("modules.json lists no module. Download it again.");
  const Json first = modules.front();
  if (module_class(first) != "Transformer" || !first["path"].text("").empty()) {
    refusals.add(first, "The first module must be sentence-transformers' Transformer, in the folder itself.");
  }
  modules.erase(modules.begin());
  return modules;
}

// These modules may be told to work on other values than the text's vector.
void refuse_other_inputs(Settings& settings, Refusals& refusals) {
  for (const char* key : {"module_input_name", "module_output_name"}) {
    if (settings[key].text("sentence_embedding") != "sentence_embedding")
      refusals.add(settings[key], "It must be sentence_embedding.");
  }
}

ValueId pooling_module(Transformer& model, ValueId hidden, Settings settings) {
  std::vector<ValueId> parts;
  const auto add = [&](Pooling pooling) {
    parts.push_back(model.builder().cast(pool(model, hidden, pooling), DType::kF32));
  };
  const Json modes = settings["pooling_mode"];
  for (const Json& mode : modes.items_or_itself()) {
    const PoolingName* known = std::ranges::find(kPoolings, mode.text(), &PoolingName::name);
    if (known == std::end(kPoolings)) mode.reject("cls, max, mean, mean_sqrt_len_tokens, weightedmean or lasttoken");
    add(known->pooling);
  }
  for (const PoolingName& each : kPoolings) {
    if (settings[each.older_key].boolean(false) && !modes) add(each.pooling);
  }
  if (parts.empty()) add(Pooling::kMean);
  settings["include_prompt"].boolean(true);
  settings.ignore(std::to_array<std::string_view>({"word_embedding_dimension", "embedding_dimension"}));
  settings.refuse_unknown(model.config().refusals());
  return model.builder().concat(parts, 1);
}

ValueId dense_module(Transformer& model, ValueId x, const Folder& folder, const std::string& path) {
  Refusals& refusals = model.config().refusals();
  Settings settings(folder.json(path + "/config.json"));
  const int64_t channels = settings["out_features"].integer(1, kMaxWidth);
  const int64_t depth = settings["in_features"].integer(model.width_of(x), model.width_of(x));
  if (!folder.has(path + "/model.safetensors")) {
    unsupported(
        "the module {} has no model.safetensors, and Braze reads no pickles. If you trust it, save the model again "
        "with sentence-transformers.",
        in_quotes(path));
  }
  TensorStore store(folder, path + "/model.safetensors");
  const auto take = [&](const char* name, const Extents& extents) {
    return converted(store.take(name, kFloats, extents), DType::kF32);
  };
  const ConstantPtr bias = settings["bias"].boolean(true) ? take("linear.bias", {channels}) : nullptr;
  const ValueId y = model.project(path, x, {take("linear.weight", {channels, depth})}, bias);

  using enum Activation;
  const std::map<std::string, Activation> activations{
      {"Identity", kNone}, {"Tanh", Activation::kTanh}, {"ReLU", kRelu}, {"GELU", kGelu}};
  const auto activation = activations.find(class_name(settings["activation_function"], "Tanh"));
  if (activation == activations.end())
    refusals.add(settings["activation_function"], "It must be Identity, Tanh, ReLU or GELU.");
  if (settings["use_residual"].boolean(false)) refusals.add(settings["use_residual"], "It must be false.");
  refuse_other_inputs(settings, refusals);
  settings.refuse_unknown(refusals);
  return activation == activations.end() ? y : model.activate(activation->second, y);
}

ValueId normalized(Transformer& model, ValueId x) {
  Builder& b = model.builder();
  model.enter("normalize", "Normalize");
  const ValueId norm = b.apply(kSqrt, {b.reduce(Reduction::kSum, b.apply(kMul, {x, x}), std::array{1}, true)});
  return b.apply(kDiv, {x, b.apply(kMax, {norm, b.scalar(DType::kF32, 1e-12)})});
}

}  // namespace

void check_transformer_module(const Folder& folder, Refusals& refusals, std::map<std::string, std::string>& files) {
  const std::optional<std::string> file = transformer_module_file(folder);
  if (!file) return;
  files["sentence_bert_config.json"] = folder.text(*file);
  Settings settings(folder.json(*file));
  const auto expect = [&](const Json& setting, const std::vector<std::string>& allowed) {
    if (std::ranges::count(allowed, setting.text(allowed.front())) == 0) {
      refusals.add(setting, fmt::format("It must be {}.", join(allowed, " or ")));
    }
  };
  const Json modalities = settings["modality_config"];
  if (modalities["message"])
    refusals.add(modalities["message"], "Braze puts no chat template around an encoder's text.");
  expect(modalities["text"]["method"], {"forward"});
  expect(modalities["text"]["method_output_name"], {"last_hidden_state", "logits"});
  expect(settings["transformer_task"], {"feature-extraction", "sequence-classification"});
  expect(settings["module_output_name"], {"token_embeddings", "scores"});
  settings.ignore(std::to_array<std::string_view>({"max_seq_length", "do_lower_case", "unpad_inputs"}));
  settings.refuse_unknown(refusals);
}

ValueId sentence_embeddings(Transformer& model, ValueId hidden, const Folder& folder,
                            std::map<std::string, std::string>& files) {
  if (!folder.has(kModulesFile)) return pool(model, hidden, Pooling::kMean);
  Refusals& refusals = model.config().refusals();
  std::optional<ValueId> x;
  for (const Json& module : later_modules(folder, refusals)) {
    const std::string type = module_class(module);
    const std::string path = module["path"].text();
    if (type == "Pooling" && !x) {
      x = pooling_module(model, hidden, Settings(folder.json(path + "/config.json")));
      files["pooling_config.json"] = folder.text(path + "/config.json");
    } else if (x && (type == "Dense" || type == "Normalize")) {
      x = type == "Dense" ? dense_module(model, *x, folder, path) : normalized(model, *x);
    } else {
      refusals.add(module["type"], "After the Transformer must come Pooling, and then any of Dense and Normalize.");
    }
  }
  if (!x) unsupported("modules.json has no Pooling, so the model gives no vector for a text.");
  if (!folder.has(kModelSettingsFile)) return *x;
  const int64_t width = model.width_of(*x);
  return model.columns(*x, 0,
                       std::min(folder.json(kModelSettingsFile)["truncate_dim"].integer(1, kMaxWidth, width), width));
}

void refuse_other_modules(const Folder& folder, Refusals& refusals) {
  for (const Json& module : later_modules(folder, refusals))
    refusals.add(module["type"], "A classifier's Transformer must be its only module.");
}

int64_t longest_text(const Folder& folder, int64_t limit) {
  for (const auto& [file, key] :
       {std::pair(transformer_module_file(folder), "max_seq_length"), {"tokenizer_config.json", "model_max_length"}}) {
    if (!file || !folder.has(*file)) continue;
    // A tokenizer with no limit says 1e30.
    if (const Json length = folder.json(*file)[key])
      return static_cast<int64_t>(std::clamp<double>(length.positive(), 1, static_cast<double>(limit)));
  }
  return limit;
}

}  // namespace braze::checkpoint
