#include "braze/frontends/checkpoint/layers/post_norm_encoder.h"

#include "braze/frontends/checkpoint/layers/pooling.h"

namespace braze::checkpoint {

using enum Function;

ValueId embed_with_positions(Transformer& model, const Path& path, std::optional<int64_t> padding) {
  Builder& b = model.builder();
  const int64_t rows = model.config()["max_position_embeddings"].integer(padding.value_or(-1) + 2, kMaxWidth);
  model.limit_context(rows - padding.value_or(-1) - 1);
  const ValueId words = model.embed(path / "word_embeddings");
  ValueId positions = model.positions();
  if (padding) {
    model.enter(path, "Embeddings");
    const ValueId id = b.scalar(DType::kI32, static_cast<double>(*padding));
    const ValueId counts = b.cast(b.apply(kNot, {b.apply(kEqual, {model.ids(), id})}), DType::kI32);
    const ValueId so_far = b.scan(Reduction::kSum, counts, 0);
    const ValueId starts =
        b.apply(kSub, {b.iota(DType::kI32, {model.tokens()}, Dim::index(0, model.tokens())), positions});
    const ValueId own = b.apply(kSub, {so_far, b.take(b.apply(kSub, {so_far, counts}), starts, 0)});
    positions = b.apply(kAdd, {b.apply(kMul, {own, counts}), id});
  }
  return model.add(words, model.look_up(path / "position_embeddings", positions, rows, model.width()));
}

ValueId post_norm_layers(Transformer& model, ValueId x, const EncoderNames& names, std::optional<ValueId> score_bias) {
  const int64_t width = model.width();
  const int64_t heads = model.config().count("num_attention_heads");
  if (width % heads != 0) model.config()["hidden_size"].reject("a multiple of the number of heads");
  const Activation activation = model.activation("hidden_act");
  for (const Layer& layer : model.layers()) {
    const auto heads_of = [&](const char* name) {
      return model.split_heads(model.linear(layer / name, x, width, true), width / heads);
    };
    const std::array qkv{heads_of(names.query), heads_of(names.key), heads_of(names.value)};
    const ValueId mixed =
        model.attend(layer / "attention", qkv[0], qkv[1], qkv[2], {.is_causal = false, .score_bias = score_bias});
    x = model.layer_norm(layer / names.attention_norm,
                         model.residual(layer, x, model.linear(layer / names.output, mixed, width, true)));
    const ValueId inner =
        model.activate(activation, model.linear(layer / names.up, x, model.config().width("intermediate_size"), true));
    x = model.layer_norm(layer / names.mlp_norm,
                         model.residual(layer, x, model.linear(layer / names.down, inner, width, true)));
  }
  return x;
}

ValueId classify_first_token(Transformer& model, ValueId hidden, const Path& first, Activation activation,
                             const Path& last, int64_t labels) {
  const ValueId inner = model.linear(first, pool(model, hidden, Pooling::kFirst), model.width(), true);
  return model.gate(last, model.activate(activation, inner), labels, true);
}

}  // namespace braze::checkpoint
