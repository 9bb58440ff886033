// How a Transformer's tokens meet: RoPE, attention and the delta rule.
#include <cmath>

#include "braze/frontends/checkpoint/layers/transformer.h"
#include "braze/graph/composite.h"

namespace braze::checkpoint {

using enum Function;

// Negated frequencies leave the cosines as they are, and give the sines the sign that a rotation needs.
void Transformer::add_waves(Waves& waves) {
  Builder& b = builder();
  enter(std::string(naming_.body) + "rotary_emb", "RotaryEmbedding");
  const auto by_token = [&](ValueId x) { return b.reshape(x, {tokens_, 1, 1}); };
  const auto both_signs = [&](const std::vector<float>& frequencies) {
    std::vector<double> values;
    for (const double sign : {-1, 1}) {
      for (const float frequency : frequencies) values.push_back(sign * frequency);
    }
    return b.constant(Tensor::from_doubles(DType::kF32, {std::ssize(values)}, values));
  };
  const ValueId positions = by_token(positions_);
  ValueId frequencies = both_signs(waves.rope.frequencies);
  if (!waves.rope.long_frequencies.empty()) {
    frequencies = b.apply(
        kSelect, {b.cast(by_token(are_long_), DType::kBool), both_signs(waves.rope.long_frequencies), frequencies});
  }
  const ValueId angles = b.apply(kMul, {b.cast(positions, DType::kF32), frequencies});
  const auto wave = [&](Function function) {
    const ValueId unit = b.apply(function, {angles});
    return waves.rope.magnitude == 1 ? unit : b.apply(kMul, {unit, b.scalar(DType::kF32, waves.rope.magnitude)});
  };
  waves.cos = wave(kCos);
  waves.sin = wave(kSin);
}

ValueId Transformer::rotate(ValueId heads, RopeId rope) {
  if (rope == RopeId::kNone) return heads;
  Builder& b = builder();
  const Waves& waves = ropes_[static_cast<size_t>(rope)];
  const int64_t turned = width_of(waves.cos);
  const ValueId x = columns(heads, 0, turned);
  const Shape shape = b.shape(x);
  const Shape halves{shape[0], shape[1], 2, turned / 2};
  Index other_half = identity_index(halves);
  other_half[2] = 1 - other_half[2];
  const ValueId swapped = b.reshape(b.view(b.reshape(x, halves), halves, other_half), shape);
  const ValueId along = b.apply(kMul, {x, waves.cos});
  const ValueId rotated = add(along, b.apply(kMul, {swapped, waves.sin}));
  return b.concat(std::array{rotated, narrowed(columns(heads, turned, width_of(heads) - turned))}, 2);
}

ValueId Transformer::window_table(int64_t window) {
  if (!widest_window_) {
    window_table_ = builder().input("window_table", graph()[lengths_.back()].type, {"sequences", "blocks"});
  }
  widest_window_ = std::max(widest_window_.value_or(0), window);
  return window_table_;
}

ValueId Transformer::attend(const Path& path, ValueId q, ValueId k, ValueId v, const Attention& attention) {
  Builder& b = builder();
  enter(path, "Attention");
  const Shape shape = b.shape(q);
  const bool is_paged = task_ == Task::kLanguageModel;
  // Only pages know that a head of k serves several of q.
  const auto by_head = [&](ValueId rows) {
    if (is_paged) return b.move_axis(rows, 1, 0);
    const Shape heads{shape[1], shape[0], shape[2]};
    const Index at = identity_index(heads);
    return b.view(rows, heads, {at[1], floor_div(at[0], shape[1].value() / b.shape(rows)[1].value()), at[2]});
  };
  AttentionOp op{.keys = RaggedKeys{}, .has_sinks = attention.has_sinks};
  if (is_paged) op.keys = PagedKeys{caches_++, pages_, page_tokens_};
  if (attention.window > 0 && attention.window < context_limit_) op.band = {attention.window - 1, attention.window - 1};
  if (attention.is_causal) op.band.after = 0;

  std::vector<ValueId> operands{by_head(rotate(q, attention.rope)), by_head(rotate(k, attention.rope)), by_head(v)};
  operands.insert(operands.end(), lengths_.begin(), lengths_.end());
  if (is_paged && op.band.before) operands.back() = window_table(attention.window);
  if (attention.has_sinks) operands.push_back(b.reshape(tensor(path / "sinks", {shape[1].value()}), {shape[1], 1, 1}));
  const double scale = attention.scale.value_or(1 / std::sqrt(static_cast<double>(shape[2].value())));
  const ValueId mixed = scaled_attention(b, op, operands, scale, attention.soft_cap, attention.score_bias);
  return b.reshape(b.move_axis(mixed, 0, 1), {tokens_, shape[1] * shape[2]});
}

ValueId Transformer::self_attention(const Path& path, ValueId x, const Attention& attention) {
  const Heads& heads = attention.heads;
  const auto heads_of = [&](const char* projection, int64_t count, const char* norm) {
    const QkNorms norms = norm != nullptr ? attention.norms : QkNorms::kNone;
    ValueId y = linear(path / projection, x, count * heads.size, attention.has_qkv_bias);
    if (norms == QkNorms::kAllHeads) y = rms_norm(path / norm, y);
    y = split_heads(y, heads.size);
    return norms == QkNorms::kEachHead ? rms_norm(path / norm, y) : y;
  };
  const ValueId q = heads_of("q_proj", heads.queries, "q_norm");
  const ValueId k = heads_of("k_proj", heads.keys, "k_norm");
  const ValueId v = heads_of("v_proj", heads.keys, nullptr);
  return linear(path / "o_proj", attend(path, q, k, v, attention), width_of(x), attention.has_output_bias);
}

ValueId Transformer::delta_rule(std::vector<ValueId> operands, const Heads& keys, const Heads& values) {
  if (task_ != Task::kLanguageModel) unsupported("linear attention is supported only in a model that generates text.");
  operands.insert(operands.end(), lengths_.begin(), lengths_.end());
  return builder().append({DeltaRuleOp{caches_++, pages_, page_tokens_, keys.keys, keys.size},
                           std::move(operands),
                           {dtype(), {tokens_, values.keys, values.size}}});
}

}  // namespace braze::checkpoint
