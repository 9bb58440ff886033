// DistilBERT: BERT with no token types.
#include "braze/frontends/checkpoint/family.h"
#include "braze/frontends/checkpoint/layers/post_norm_encoder.h"

namespace braze::checkpoint {
namespace {

constexpr EncoderNames kNames{"attention.q_lin", "attention.k_lin", "attention.v_lin", "attention.out_lin",
                              "sa_layer_norm",   "ffn.lin1",        "ffn.lin2",        "output_layer_norm"};

Body distilbert(Transformer& model) {
  model.set_norms({1e-12});
  const ValueId x = embed_with_positions(model, "distilbert.embeddings", std::nullopt);
  model.weights().ignore("vocab_");  // the head for masked words
  return {post_norm_layers(model, model.layer_norm("distilbert.embeddings.LayerNorm", x), kNames)};
}

ValueId classify(Transformer& model, ValueId hidden, int64_t labels) {
  return classify_first_token(model, hidden, "pre_classifier", Activation::kRelu, "classifier", labels);
}

}  // namespace

const Family kDistilBert{"distilbert", "DistilBert", R"({
  "vocab_size": 30522, "hidden_size": 768, "intermediate_size": 3072, "num_hidden_layers": 6, "num_attention_heads": 12,
  "hidden_act": "gelu", "max_position_embeddings": 512,
  "aliases": {"hidden_size": "dim", "intermediate_size": "hidden_dim", "num_hidden_layers": "n_layers",
              "num_attention_heads": "n_heads", "hidden_act": "activation"}
})", distilbert, classify, {"distilbert.", "transformer.layer"},
                         false};

}  // namespace braze::checkpoint
