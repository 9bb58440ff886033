// A family of models: one file of families/, written with the layers of layers/.
#pragma once

#include <array>

#include "braze/frontends/checkpoint/layers/transformer.h"

namespace braze::checkpoint {

// What a family's layers give: the tokens after the last norm, and what a language model does to its logits.
struct Body {
  ValueId hidden = 0;
  double logit_divisor = 1;
  std::optional<double> logit_cap;  // c tanh(logits / c)
};

struct Family {
  std::string_view model_type;
  std::string_view name;  // that transformers' classes start with: "Llama"
  std::string_view keys;  // as Config takes them
  Body (*body)(Transformer&);
  // [sequences, labels], if it has a ...ForSequenceClassification that is supported.
  ValueId (*classify)(Transformer&, ValueId hidden, int64_t labels) = nullptr;
  Naming naming;
  bool generates = true;
  bool overflows_f16 = false;
  std::array<std::string_view, 2> shared_keys;  // with its kin. The first that has a key gives its default
};

// A checkpoint's text model.
struct FoundFamily {
  const Family& family;
  Task task;
  Json settings;
  Json ties_embeddings;  // absent if the family's default holds
  bool is_multimodal = false;

  // "LlamaForCausalLM"
  std::string architecture() const;
};

// None if it is refused. With `has_modules`, sentence-transformers saved it.
std::optional<FoundFamily> find_family(const Json& config, bool has_modules, Refusals& refusals);

extern const Family kLlama, kMistral, kQwen2, kQwen3, kGemma2, kGemma3, kGemma4, kGemma4Unified, kPhi3, kGranite,
    kOlmo2, kSmolLm3, kMinistral3, kGpt2, kMixtral, kQwen3Moe, kGptOss, kQwen35, kQwen35Moe, kBert, kRoberta,
    kXlmRoberta, kDistilBert, kMpNet, kModernBert;

}  // namespace braze::checkpoint
