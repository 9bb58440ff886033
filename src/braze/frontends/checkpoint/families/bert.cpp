// BERT, and RoBERTa and XLM-R, which differ from it in their positions.
#include "braze/frontends/checkpoint/family.h"
#include "braze/frontends/checkpoint/layers/post_norm_encoder.h"

namespace braze::checkpoint {
namespace {

constexpr EncoderNames kNames{
    "attention.self.query",       "attention.self.key", "attention.self.value", "attention.output.dense",
    "attention.output.LayerNorm", "intermediate.dense", "output.dense",         "output.LayerNorm"};

Body encoder(Transformer& model, const Path& body, std::optional<int64_t> padding) {
  const Config& config = model.config();
  if (const Json kind = config["position_embedding_type"]; kind.text() != "absolute")
    config.refusals().add(kind, "It must be absolute.");
  if (config.flag("is_decoder")) config.refusals().add(config["is_decoder"], "It must be false.");
  model.set_norms({config["layer_norm_eps"].non_negative()});
  const Path path = body / "embeddings";
  ValueId x = embed_with_positions(model, path, padding);
  // A model with one type has it for both texts of a pair.
  const int64_t types = config.count("type_vocab_size");
  x = model.add(x, types == 1
                       ? model.tensor(path / "token_type_embeddings.weight", {1, model.width()})
                       : model.look_up(path / "token_type_embeddings", model.token_types(), types, model.width()));
  for (const Path& head : {body / "pooler.", Path("cls.")}) model.weights().ignore(head.text);
  return {post_norm_layers(model, model.layer_norm(path / "LayerNorm", x), kNames)};
}

Body bert(Transformer& model) { return encoder(model, "bert", std::nullopt); }
Body roberta(Transformer& model) {
  return encoder(model, "roberta", model.config()["pad_token_id"].integer(0, kMaxCount));
}

ValueId bert_classifier(Transformer& model, ValueId hidden, int64_t labels) {
  return classify_first_token(model, hidden, "bert.pooler.dense", Activation::kTanh, "classifier", labels);
}

ValueId roberta_classifier(Transformer& model, ValueId hidden, int64_t labels) {
  return classify_first_token(model, hidden, "classifier.dense", Activation::kTanh, "classifier.out_proj", labels);
}

// RoBERTa's files all give their own vocabulary.
constexpr std::string_view kKeys = R"({
  "vocab_size": 30522, "hidden_size": 768, "intermediate_size": 3072, "num_hidden_layers": 12, "num_attention_heads": 12,
  "hidden_act": "gelu", "max_position_embeddings": 512, "type_vocab_size": 2, "layer_norm_eps": 1e-12,
  "pad_token_id": 1, "position_embedding_type": "absolute", "is_decoder": false
})";

}  // namespace

const Family kBert{"bert", "Bert", kKeys, bert, bert_classifier, {"bert.", "encoder.layer"}, false};
const Family kRoberta{"roberta", "Roberta", kKeys, roberta, roberta_classifier, {"roberta.", "encoder.layer"}, false};
const Family kXlmRoberta{"xlm-roberta", "XLMRoberta", kKeys, roberta, roberta_classifier, {"roberta.", "encoder.layer"},
                         false};

}  // namespace braze::checkpoint
