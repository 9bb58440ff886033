// ModernBERT: RoPE, windows in most layers, a gated MLP, and norms before each block.
#include "braze/frontends/checkpoint/family.h"
#include "braze/frontends/checkpoint/layers/pooling.h"

namespace braze::checkpoint {
namespace {

Body modernbert(Transformer& model) {
  const Config& config = model.config();
  const int64_t width = model.width();
  const Heads heads = model.heads();
  if (heads.queries * heads.size != width) config["hidden_size"].reject("a multiple of num_attention_heads");
  const RopeId full = model.add_rope(read_layer_rope(config, "full_attention", heads.size, "global_rope_theta", true));
  // Older files may leave it null, for the same as the other.
  const char* local_theta = config.nullable("local_rope_theta") ? "local_rope_theta" : "global_rope_theta";
  const RopeId sliding = model.add_rope(read_layer_rope(config, "sliding_attention", heads.size, local_theta, true));
  const int64_t each_side = config["sliding_window"].integer(1, kMaxWidth, config.width("local_attention") / 2);
  const std::vector<int64_t> windows =
      model.windows(each_side + 1, [&](int index) { return index % config.count("global_attn_every_n_layers") != 0; });
  const Activation activation = model.activation("hidden_activation");
  const bool norm_bias = config.flag("norm_bias");
  model.set_norms({config["norm_eps"].non_negative()});

  ValueId x = model.layer_norm("model.embeddings.norm", model.embed("model.embeddings.tok_embeddings"), norm_bias);
  for (const char* head : {"head.", "decoder."}) model.weights().ignore(head);
  for (const Layer& layer : model.layers()) {
    ValueId h = layer.index == 0 ? x : model.layer_norm(layer / "attn_norm", x, norm_bias);
    const ValueId all = model.linear(layer / "attn.Wqkv", h, 3 * width, config.flag("attention_bias"));
    const auto part = [&](int index) {
      return model.split_heads(model.columns(all, index * width, width), heads.size);
    };
    const std::array qkv{part(0), part(1), part(2)};
    const int64_t window = windows[layer.index];
    h = model.attend(layer / "attn", qkv[0], qkv[1], qkv[2],
                     {.rope = window > 0 ? sliding : full, .window = window, .is_causal = false});
    x = model.residual(layer, x, model.linear(layer / "attn.Wo", h, width, config.flag("attention_bias")));
    h = model.linear(layer / "mlp.Wi", model.layer_norm(layer / "mlp_norm", x, norm_bias),
                     2 * config.width("intermediate_size"), config.flag("mlp_bias"));
    x = model.residual(
        layer, x,
        model.linear(layer / "mlp.Wo", model.gated(layer / "mlp", h, activation), width, config.flag("mlp_bias")));
  }
  return {model.final_layer_norm("model.final_norm", x, norm_bias)};
}

ValueId classify(Transformer& model, ValueId hidden, int64_t labels) {
  const Config& config = model.config();
  const Json pooling = config["classifier_pooling"];
  if (pooling.text() != "cls" && pooling.text() != "mean") pooling.reject("cls or mean");
  ValueId x = pool(model, hidden, pooling.text() == "cls" ? Pooling::kFirst : Pooling::kMean);
  x = model.activate(model.activation("classifier_activation"),
                     model.linear("head.dense", x, model.width(), config.flag("classifier_bias")));
  return model.gate("classifier", model.layer_norm("head.norm", x, config.flag("norm_bias")), labels, true);
}

}  // namespace

const Family kModernBert{.model_type = "modernbert",
                         .name = "ModernBert",
                         .keys = R"({
  "vocab_size": 50368, "hidden_size": 768, "intermediate_size": 1152, "num_hidden_layers": 22, "num_attention_heads": 12,
  "hidden_activation": "gelu", "max_position_embeddings": 8192, "norm_eps": 1e-5, "norm_bias": false,
  "attention_bias": false, "mlp_bias": false, "local_attention": 128, "global_attn_every_n_layers": 3,
  "global_rope_theta": 160000, "local_rope_theta": 10000,
  "classifier_pooling": "cls", "classifier_activation": "gelu", "classifier_bias": false
})",
                         .body = modernbert,
                         .classify = classify,
                         .generates = false};

}  // namespace braze::checkpoint
