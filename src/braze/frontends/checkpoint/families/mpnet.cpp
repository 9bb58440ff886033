// MPNet: RoBERTa's positions, and a bias by the distance between tokens.
#include <cmath>

#include "braze/frontends/checkpoint/family.h"
#include "braze/frontends/checkpoint/layers/post_norm_encoder.h"

namespace braze::checkpoint {
namespace {

using enum Function;

constexpr EncoderNames kNames{"attention.attn.q",    "attention.attn.k",   "attention.attn.v", "attention.attn.o",
                              "attention.LayerNorm", "intermediate.dense", "output.dense",     "output.LayerNorm"};

// transformers has these built in. Each direction has 8 buckets for the nearest, and 8 that widen up to kFarthest.
constexpr int kBuckets = 32;
constexpr int kFarthest = 128;

int64_t bucket_of(int ahead) {
  constexpr int kNear = kBuckets / 4;
  const int distance = std::abs(ahead);
  // Its edges at powers of two are exact, as they are in transformers' f32.
  const int far = kNear + static_cast<int>(2 * std::log2(std::max(distance, kNear) / double{kNear}));
  return (ahead > 0 ? kBuckets / 2 : 0) + (distance < kNear ? distance : std::min(far, kBuckets / 2 - 1));
}

ValueId distance_bias(Transformer& model) {
  Builder& b = model.builder();
  const int64_t heads = model.config().count("num_attention_heads");
  std::vector<int64_t> buckets;
  for (int ahead = -kFarthest; ahead <= kFarthest; ++ahead) buckets.push_back(bucket_of(ahead));
  const ValueId by_distance =
      model.look_up("mpnet.encoder.relative_attention_bias",
                    b.constant(Tensor::from_integers(DType::kI32, {std::ssize(buckets)}, buckets)),
                    model.config()["relative_attention_num_buckets"].integer(kBuckets, kMaxCount), heads);
  const Shape scores{heads, model.tokens(), model.tokens()};
  const Index at = identity_index(scores);
  const ValueId place =
      b.apply(kSub, {b.iota(DType::kI32, scores, at[2] + kFarthest), b.view(model.positions(), scores, {at[1]})});
  const ValueId within =
      b.apply(kMin, {b.apply(kMax, {place, b.scalar(DType::kI32, 0)}), b.scalar(DType::kI32, 2 * kFarthest)});
  return b.gather(by_distance, scores, {0, at[0]}, {0}, {within});
}

Body mpnet(Transformer& model) {
  model.set_norms({model.config()["layer_norm_eps"].non_negative()});
  const ValueId x = model.layer_norm("mpnet.embeddings.LayerNorm", embed_with_positions(model, "mpnet.embeddings", 1));
  model.weights().ignore("mpnet.pooler.");
  return {post_norm_layers(model, x, kNames, distance_bias(model))};
}

ValueId classify(Transformer& model, ValueId hidden, int64_t labels) {
  return classify_first_token(model, hidden, "classifier.dense", Activation::kTanh, "classifier.out_proj", labels);
}

}  // namespace

const Family kMpNet{"mpnet", "MPNet", R"({
  "vocab_size": 30527, "hidden_size": 768, "intermediate_size": 3072, "num_hidden_layers": 12, "num_attention_heads": 12,
  "hidden_act": "gelu", "max_position_embeddings": 512, "layer_norm_eps": 1e-12, "relative_attention_num_buckets": 32
})", mpnet, classify, {"mpnet.", "encoder.layer"}, false};

}  // namespace braze::checkpoint
