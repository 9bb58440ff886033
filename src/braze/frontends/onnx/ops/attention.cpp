// Operators on heads. Attention is spelled out as any exporter might spell it, and a pass recognises it.
#include <array>
#include <cmath>

#include "braze/frontends/onnx/ops/heads.h"

namespace braze::onnx {
namespace {

using enum Function;

// From [batch, tokens, heads * features], unless it is split already.
ValueId as_heads(Builder& builder, Call& call, ValueId x, std::string_view count_attribute) {
  const int64_t heads = call.integer(count_attribute, 0);
  if (builder.rank(x) == 4 && heads == 0) return x;
  if (heads < 1) {
    fail("it needs rank 4, or rank 3 and a positive {}, but has {}", count_attribute, to_string(builder.shape(x)));
  }
  return split_heads(builder, x, heads);
}

// From opset 24, a mask may stop short of the last key, and then hides the rest.
ValueId apply_mask(Builder& builder, ValueId scores, ValueId mask, bool may_stop_short) {
  const Shape& shape = builder.shape(scores);
  const bool is_boolean = builder.dtype(mask) == DType::kBool;
  if (may_stop_short) {
    const Dim covered = extent(builder, mask, -1);
    builder.require_at_most(covered, shape.back(), fmt::format("masks {} of {} keys", covered, shape.back()));
    const ValueId hidden = builder.scalar(builder.dtype(mask), is_boolean ? 0 : -HUGE_VAL);
    mask = pad_axis(builder, mask, builder.rank(mask) - 1, 0, shape.back() - covered, hidden);
  }
  mask = builder.broadcast(mask, shape);
  if (is_boolean) return keep_scores(builder, scores, mask);
  return builder.apply(kAdd,
                       {scores, is_float(builder.dtype(mask)) ? mask : builder.cast(mask, builder.dtype(scores))});
}

// Hides the keys that causality, the window or each sequence's count of keys puts out of reach.
ValueId limit_reach(Builder& builder, Call& call, ValueId scores, Dim past, std::optional<ValueId> key_counts) {
  const Shape& shape = builder.shape(scores);
  const Index position = identity_index(shape);
  const auto keep_if = [&](Function comparison, ValueId left, ValueId right) {
    scores = keep_scores(builder, scores, builder.apply(comparison, {left, right}));
  };
  const ValueId key = builder.iota(DType::kI64, shape, position.back());
  if (key_counts) {
    key_counts = builder.reshape(checked_counts(builder, *key_counts, shape.back()), {shape[kBatch], 1, 1, 1});
    keep_if(kLess, key, *key_counts);
  }
  // The key that lies `distance` after each query. The queries follow the past, or end at the count of keys.
  const auto key_after_query = [&](Dim distance) {
    if (!key_counts) return builder.iota(DType::kI64, shape, past + position[kToken] + distance);
    return builder.apply(kAdd,
                         {*key_counts, builder.iota(DType::kI64, shape, position[kToken] - shape[kToken] + distance)});
  };
  const auto window = [&](std::string_view name) {
    const int64_t size = call.integer(name, -1);
    if (size < -1) fail("its {} is {}, but must be at least -1", name, size);
    return size == -1 || size > kMaxExtent ? std::nullopt : std::optional(size);
  };
  if (call.flag("is_causal")) keep_if(kLessEqual, key, key_after_query(0));
  if (const auto size = window("right_window_size")) keep_if(kLessEqual, key, key_after_query(*size));
  if (const auto size = window("left_window_size")) keep_if(kLessEqual, key_after_query(-*size), key);
  return scores;
}

ValueId attention_weights(Builder& builder, Call& call, ValueId scores, bool rows_may_be_hidden) {
  // Softmax is never computed in less than f32.
  if (call.has("softmax_precision") && call.dtype("softmax_precision") == DType::kF64) {
    scores = builder.cast(scores, DType::kF64);
  }
  return rows_may_be_hidden ? masked_softmax(builder, scores, kFeature) : softmax(builder, scores, kFeature);
}

Values attention(Builder& builder, Call& call) {
  const ValueId queries = as_heads(builder, call, call.operand(0), "q_num_heads");
  ValueId keys = as_heads(builder, call, call.operand(1), "kv_num_heads");
  ValueId values = as_heads(builder, call, call.operand(2), "kv_num_heads");
  const std::optional<ValueId> mask = call.optional_operand(3);
  const std::optional<ValueId> key_counts = call.optional_operand(6);
  Dim past = 0;
  if (call.optional_operand(4) || call.optional_operand(5)) {
    if (key_counts) fail("it has both a past and nonpad_kv_seqlen, which exclude each other");
    past = extent(builder, call.operand(4), kToken);
    keys = builder.concat(Values{call.operand(4), keys}, kToken);
    values = builder.concat(Values{call.operand(5), values}, kToken);
  }
  const DType dtype = builder.dtype(queries);

  const ValueId raw =
      scaled_scores(builder, queries, keys, call.has("scale") ? std::optional(call.real("scale")) : std::nullopt);
  const ValueId capped = cap_scores(builder, raw, call.real("softcap", 0));
  ValueId masked = capped;
  if (mask) {
    // A mask whose length is merely unknown is checked to be whole, since padding it would cost a copy.
    const bool is_short = provably_lt(extent(builder, *mask, -1), extent(builder, keys, kToken));
    masked = apply_mask(builder, masked, *mask, call.opset() >= 24 && (is_short || key_counts));
  }
  masked = limit_reach(builder, call, masked, past, key_counts);
  const bool rows_may_be_hidden = mask || key_counts || call.integer("left_window_size", -1) >= 0;
  const ValueId weights = attention_weights(builder, call, masked, rows_may_be_hidden);
  const ValueId mixed = mix_values(builder, weights, values);

  const std::array stages{raw, capped, masked, weights};
  const int64_t stage = call.integer("qk_matmul_output_mode", 0);
  if (stage < 0 || stage >= std::ssize(stages)) fail("its qk_matmul_output_mode is {}, but must be 0 to 3", stage);
  return {merge_heads_like(builder, stored_as(builder, mixed, dtype), call.operand(0)), keys, values,
          stored_as(builder, stages[stage], dtype)};
}

Values rotary_embedding(Builder& builder, Call& call) {
  const ValueId x = as_heads(builder, call, call.operand(0), "num_heads");
  const int64_t given = call.integer("rotary_embedding_dim", 0);
  const auto table = [&](size_t position) {
    const std::optional<ValueId> ids = call.optional_operand(3);
    return ids ? look_up(builder, call.operand(position), *ids) : call.operand(position);
  };
  const Rotation rotation{table(1), table(2), given == 0 ? extent(builder, x, kFeature) : given,
                          call.flag("interleaved")};
  return {merge_heads_like(builder, rotate(builder, x, rotation), call.operand(0))};
}

constexpr Operator kOperators[] = {
    {"Attention", 23, attention},
    {"RotaryEmbedding", 23, rotary_embedding},
};

}  // namespace

std::span<const Operator> attention_operators() { return kOperators; }

}  // namespace braze::onnx
