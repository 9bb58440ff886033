// Operators on heads. Attention is spelled out as any exporter might spell it, and a pass recognises it.
#include <array>
#include <cmath>

#include "braze/frontends/onnx/ops/common.h"

namespace braze::onnx {
namespace {

using enum Function;

// The axes of a tensor that is split into heads, and of the scores, whose last axis is the keys.
enum Axis : uint8_t { kBatch, kHead, kToken, kFeature };

// From [batch, tokens, heads * features], unless it is split already.
ValueId split_heads(Builder& builder, Call& call, ValueId x, std::string_view count_attribute) {
  const Shape& shape = builder.shape(x);
  const int64_t heads = call.integer(count_attribute, 0);
  if (builder.rank(x) == 4) {
    if (heads != 0) builder.require_equal(shape[kHead], heads, fmt::format("has {} = {}", count_attribute, heads));
    return x;
  }
  if (builder.rank(x) != 3 || heads < 1) {
    fail("it needs rank 4, or rank 3 and a positive {}, but has {}", count_attribute, to_string(shape));
  }
  return builder.move_axis(builder.reshape(x, {shape[0], shape[1], heads, floor_div(shape[2], heads)}), 2, kHead);
}

// Undoes what split_heads did to `original`.
ValueId merge_heads_like(Builder& builder, ValueId x, ValueId original) {
  if (builder.rank(original) == 4) return x;
  const Shape& shape = builder.shape(x);
  return builder.reshape(builder.move_axis(x, kHead, 2),
                         {shape[kBatch], shape[kToken], shape[kHead] * shape[kFeature]});
}

// Each head of keys or values serves a run of query heads.
ValueId repeat_heads(Builder& builder, ValueId x, Dim heads) {
  const Dim own = extent(builder, x, kHead);
  const Dim run = floor_div(heads, own);
  builder.require_equal(run * own, heads, fmt::format("shares {} heads among {} query heads", own, heads));
  return remap_axis(builder, x, kHead, heads, [&](Dim head) { return floor_div(head, run); });
}

ValueId scaled_scores(Builder& builder, Call& call, ValueId queries, ValueId keys) {
  const ValueId scores = builder.matmul(queries, builder.move_axis(keys, kToken, kFeature));
  if (call.has("scale")) return apply_scalar(builder, kMul, scores, call.real("scale"));
  const ValueId features = builder.iota(DType::kI64, {}, extent(builder, queries, kFeature));
  return builder.apply(kMul,
                       {scores, builder.apply(kRsqrt, {builder.cast(features, compute_type(builder.dtype(scores)))})});
}

ValueId cap_scores(Builder& builder, ValueId scores, double cap) {
  if (cap <= 0) return scores;
  return apply_scalar(builder, kMul, builder.apply(kTanh, {apply_scalar(builder, kDiv, scores, cap)}), cap);
}

ValueId keep_scores(Builder& builder, ValueId scores, ValueId allowed) {
  return builder.apply(kSelect, {allowed, scores, builder.scalar(builder.dtype(scores), -HUGE_VAL)});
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
    key_counts = builder.reshape(*key_counts, {shape[kBatch], 1, 1, 1});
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
  const ValueId weights = softmax(builder, scores, kFeature);
  if (!rows_may_be_hidden) return weights;
  return builder.apply(kSelect, {builder.apply(kIsNan, {weights}), builder.scalar(builder.dtype(weights), 0), weights});
}

Values attention(Builder& builder, Call& call) {
  const ValueId queries = split_heads(builder, call, call.operand(0), "q_num_heads");
  ValueId keys = split_heads(builder, call, call.operand(1), "kv_num_heads");
  ValueId values = split_heads(builder, call, call.operand(2), "kv_num_heads");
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
  const Dim heads = extent(builder, queries, kHead);

  const ValueId raw = scaled_scores(builder, call, queries, repeat_heads(builder, keys, heads));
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
  const ValueId mixed =
      builder.matmul(stored_as(builder, weights, builder.dtype(values)), repeat_heads(builder, values, heads));

  const std::array stages{raw, capped, masked, weights};
  const int64_t stage = call.integer("qk_matmul_output_mode", 0);
  if (stage < 0 || stage >= std::ssize(stages)) fail("its qk_matmul_output_mode is {}, but must be 0 to 3", stage);
  return {merge_heads_like(builder, stored_as(builder, mixed, dtype), call.operand(0)), keys, values,
          stored_as(builder, stages[stage], dtype)};
}

Values rotary_embedding(Builder& builder, Call& call) {
  const ValueId x = split_heads(builder, call, call.operand(0), "num_heads");
  const Shape& shape = builder.shape(x);
  const int64_t given = call.integer("rotary_embedding_dim", 0);
  const Dim rotated = given == 0 ? shape[kFeature] : given;
  const Dim pairs = floor_div(rotated, 2);
  const std::string what = fmt::format("rotates {} of {} features in pairs", rotated, shape[kFeature]);
  builder.require_at_most(0, rotated, what);
  builder.require_at_most(rotated, shape[kFeature], what);
  builder.require_equal(2 * pairs, rotated, what);

  const auto table = [&](size_t position) {
    ValueId angles = call.operand(position);
    if (const auto ids = call.optional_operand(3)) angles = builder.take(angles, *ids, 0);
    angles = builder.broadcast(angles, {shape[kBatch], shape[kToken], pairs});
    return builder.reshape(angles, {shape[kBatch], 1, shape[kToken], pairs});
  };
  const ValueId cosine = table(1);
  const ValueId sine = table(2);
  const bool is_interleaved = call.flag("interleaved");
  const int64_t step = is_interleaved ? 2 : 1;
  const ValueId real = builder.slice(x, kFeature, 0, pairs, step);
  const ValueId imaginary = builder.slice(x, kFeature, is_interleaved ? 1 : pairs, pairs, step);
  const auto times = [&](ValueId left, ValueId right) { return builder.apply(kMul, {left, right}); };
  const Values halves{builder.apply(kSub, {times(real, cosine), times(imaginary, sine)}),
                      builder.apply(kAdd, {times(real, sine), times(imaginary, cosine)})};
  ValueId turned = builder.concat(halves, kFeature);
  if (is_interleaved) {
    turned = remap_axis(builder, turned, kFeature, rotated, [&](Dim i) { return mod(i, 2) * pairs + floor_div(i, 2); });
  }
  const ValueId rest = builder.slice(x, kFeature, rotated, shape[kFeature] - rotated);
  return {merge_heads_like(builder, builder.concat(Values{turned, rest}, kFeature), call.operand(0))};
}

constexpr Operator kOperators[] = {
    {"Attention", 23, attention},
    {"RotaryEmbedding", 23, rotary_embedding},
};

}  // namespace

std::span<const Operator> attention_operators() { return kOperators; }

}  // namespace braze::onnx
