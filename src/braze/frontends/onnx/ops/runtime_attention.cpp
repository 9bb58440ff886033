// ONNX Runtime's operators on heads. Where its providers differ, these follow the CPU's.
#include <algorithm>

#include "braze/frontends/onnx/ops/heads.h"
#include "braze/frontends/onnx/ops/quantized_product.h"

namespace braze::onnx {
namespace {

using enum Function;

constexpr DType kPosition = DType::kI64;

// Each is split into heads.
struct Projections {
  ValueId queries = 0;
  ValueId keys = 0;
  ValueId values = 0;
};

[[noreturn]] void refuse(std::string_view what) {
  unsupported("{} is not supported. Export without it, or with attention as standard operators.", what);
}

// `names` are those of the inputs from `first` on.
void refuse_operands(Call& call, size_t first, std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) {
    if (call.optional_operand(first++)) refuse(fmt::format("the input '{}'", name));
  }
}

void refuse_flags(Call& call, std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) {
    // Some of ONNX Runtime's tools write -1 for "off".
    if (call.integer(name, 0) > 0) refuse(fmt::format("{}={}", name, call.integer(name)));
  }
}

int64_t head_count(Call& call, std::string_view name) {
  const int64_t heads = call.integer(name);
  if (heads < 1 || heads > kMaxExtent) fail("its {} is {}, which is not a number of heads", name, heads);
  return heads;
}

// A scale of 0 asks for the default.
std::optional<double> given_scale(Call& call) {
  const double scale = call.real("scale", 0);
  return scale == 0 ? std::nullopt : std::optional(scale);
}

ValueId add_bias(Builder& builder, ValueId x, std::optional<ValueId> bias) {
  return bias ? builder.apply(kAdd, {x, builder.broadcast(*bias, builder.shape(x))}) : x;
}

ValueId integers(Builder& builder, ValueId x, std::string_view role) {
  if (!is_integer(builder.dtype(x))) fail("its {} must be integers, not {}", role, to_string(builder.type(x)));
  return builder.cast(x, kPosition);
}

// The position on `axis`, plus `offset`.
ValueId positions(Builder& builder, const Shape& shape, int axis, Dim offset = 0) {
  return builder.iota(kPosition, shape, identity_index(shape)[axis] + offset);
}

// The rows at `ids` of the cosines at the input `first`, and of the sines after them. ONNX Runtime takes the rows of a
// cache to be `pairs` apart, even if it is wider.
Rotation rotation_at(Builder& builder, Call& call, size_t first, ValueId ids, Dim pairs, bool is_interleaved) {
  const auto rows_of = [&](ValueId cache) {
    builder.require_equal(extent(builder, cache, 1), extent(builder, call.operand(first), 1),
                          "has a sine for each cosine");
    const Shape shape{extent(builder, cache, 0), pairs};
    const ValueId flat = builder.reshape(cache, {product(builder.shape(cache))});
    return look_up(builder, builder.reshape(builder.slice(flat, 0, 0, product(shape)), shape), ids);
  };
  return {rows_of(call.operand(first)), rows_of(call.operand(first + 1)), 2 * pairs, is_interleaved};
}

// Of the cosines at the input `first`.
Dim cache_width(const Builder& builder, Call& call, size_t first) {
  require_rank(builder, call.operand(first), 2, "cos_cache");
  require_rank(builder, call.operand(first + 1), 2, "sin_cache");
  const Dim width = extent(builder, call.operand(first), 1);
  if (provably_le(width, 0)) fail("its cos_cache is empty");
  return width;
}

// MultiHeadAttention's first three inputs. Packed ones are [batch, tokens, heads, parts, features].
Projections multi_head_projections(Builder& builder, Call& call) {
  const int64_t heads = head_count(call, "num_heads");
  const auto part = [&](ValueId packed, int64_t index, int64_t parts) {
    require_rank(builder, packed, 5, "packed input");
    const Shape& shape = builder.shape(packed);
    builder.require_equal(shape[3], parts, fmt::format("unpacks {} tensors from {}", parts, to_string(shape)));
    const ValueId own = builder.reshape(builder.slice(packed, 3, index, 1), {shape[0], shape[1], shape[2], shape[4]});
    return split_heads(builder, builder.move_axis(own, 2, kHead), heads);
  };
  const ValueId query = call.operand(0);
  if (!call.optional_operand(1) && !call.optional_operand(2)) {
    if (builder.rank(query) == 3) refuse("a query of rank 3 with no key");
    return {part(query, 0, 3), part(query, 1, 3), part(query, 2, 3)};
  }
  require_rank(builder, query, 3, "query");
  const ValueId queries = split_heads(builder, query, heads);
  if (!call.optional_operand(2)) return {queries, part(call.operand(1), 0, 2), part(call.operand(1), 1, 2)};
  return {queries, split_heads(builder, call.operand(1), heads), split_heads(builder, call.operand(2), heads)};
}

// `bias` is the queries', the keys' and the values', end to end. Keys and values that come from a cache have theirs.
Projections add_projection_bias(Builder& builder, Projections projections, ValueId bias, bool is_cached) {
  require_rank(builder, bias, 1, "bias");
  const auto width = [&](ValueId x) { return extent(builder, x, kHead) * extent(builder, x, kFeature); };
  const Dim total = width(projections.queries) + width(projections.keys) + width(projections.values);
  builder.require_equal(extent(builder, bias, 0), total, fmt::format("has a bias for {} features", total));
  Dim start = 0;
  for (ValueId* x : {&projections.queries, &projections.keys, &projections.values}) {
    const Shape shape{extent(builder, *x, kHead), 1, extent(builder, *x, kFeature)};
    *x = builder.apply(kAdd, {*x, builder.reshape(builder.slice(bias, 0, start, product(shape)), shape)});
    start = start + product(shape);
    if (is_cached) break;
  }
  return projections;
}

// Attention's input times its weights, whose columns are the queries', the keys' and the values'.
Projections project(Builder& builder, Call& call) {
  require_rank(builder, call.operand(0), 3, "input");
  require_rank(builder, call.operand(1), 2, "weights");
  const ValueId all =
      add_bias(builder, multiply(builder, call, call.operand(0), call.operand(1)), call.optional_operand(2));
  const Dim total = extent(builder, all, -1);
  Shape widths(3, floor_div(total, 3));
  if (call.has("qkv_hidden_sizes")) {
    const Integers given = call.integers("qkv_hidden_sizes");
    if (given.size() != 3 || std::ranges::min(given) < 1) fail("its qkv_hidden_sizes must be three positive numbers");
    widths.assign(given.begin(), given.end());
  }
  builder.require_equal(widths[0] + widths[1] + widths[2], total,
                        fmt::format("splits {} features into {}", total, to_string(widths)));
  const auto part = [&](Dim start, Dim width) {
    return split_heads(builder, builder.slice(all, 2, start, width), head_count(call, "num_heads"));
  };
  return {part(0, widths[0]), part(widths[0], widths[1]), part(total - widths[2], widths[2])};
}

// Which scores a padding mask keeps. It has a count for each sequence, or a flag for each key or score.
ValueId unpadded(Builder& builder, ValueId mask, const Shape& scores) {
  mask = integers(builder, mask, "padding mask");
  const Shape& shape = builder.shape(mask);
  if (shape.size() == 4) refuse("a padding mask of rank 4");
  if (shape.size() == 1) {
    if (shape[0] == 2 * scores[kBatch]) refuse("a padding mask of 2 * batch offsets");
    if (shape[0] == 3 * scores[kBatch] + 2) refuse("a padding mask of 3 * batch + 2 offsets");
    return builder.apply(kLess,
                         {positions(builder, scores, kFeature), builder.reshape(mask, {scores[kBatch], 1, 1, 1})});
  }
  if (shape.size() != 2) require_rank(builder, mask, 3, "padding mask");
  const Shape spread{scores[kBatch], 1, shape.size() == 2 ? Dim(1) : scores[kToken], scores.back()};
  return builder.apply(kLess, {builder.scalar(kPosition, 0), builder.reshape(mask, spread)});
}

// The result of Attention and of MultiHeadAttention. The keys and values start with `past` earlier tokens.
ValueId attend(Builder& builder, Call& call, const Projections& projections, Dim past, std::optional<ValueId> mask) {
  const auto [queries, keys, values] = projections;
  ValueId scores =
      add_bias(builder, scaled_scores(builder, queries, keys, given_scale(call)), call.optional_operand(5));
  const Shape& shape = builder.shape(scores);
  const ValueId penalty = builder.scalar(DType::kF32, call.real("mask_filter_value", -10000));
  if (mask) {
    const ValueId zero = builder.scalar(DType::kF32, 0);
    scores = builder.apply(kAdd, {scores, builder.apply(kSelect, {unpadded(builder, *mask, shape), zero, penalty})});
  }
  // A single query sees every key. For more, ONNX Runtime's mask is causal only if each query has a key of its own.
  if (call.flag("unidirectional") && shape[kToken] != 1) {
    const Dim fresh = shape.back() - past;
    if (provably_lt(fresh, shape[kToken]) || provably_lt(shape[kToken], fresh)) {
      refuse(fmt::format("unidirectional=1 with {} new keys for {} queries", fresh, shape[kToken]));
    }
    builder.require_equal(fresh, shape[kToken], "is unidirectional, with a new key for each query");
    const ValueId query = positions(builder, shape, kToken, past);
    scores = keep_scores(builder, scores, builder.apply(kLessEqual, {positions(builder, shape, kFeature), query}));
  }
  return merge_heads(builder, mix_values(builder, softmax(builder, scores, kFeature), values));
}

// GroupQueryAttention's first three inputs. With no key, the query has the heads of all three.
Projections grouped_projections(Builder& builder, Call& call) {
  const int64_t heads = head_count(call, "num_heads");
  const int64_t shared = head_count(call, "kv_num_heads");
  const auto split = [&](size_t position, std::string_view role, int64_t count) {
    require_rank(builder, call.operand(position), 3, role);
    builder.require_equal(extent(builder, call.operand(position), 1), extent(builder, call.operand(0), 1),
                          "has a key and a value for each query");
    return split_heads(builder, call.operand(position), count);
  };
  if (call.optional_operand(1) || call.optional_operand(2)) {
    return {split(0, "query", heads), split(1, "key", shared), split(2, "value", shared)};
  }
  const ValueId packed = split(0, "query", heads + (2 * shared));
  return {builder.slice(packed, kHead, 0, heads), builder.slice(packed, kHead, heads, shared),
          builder.slice(packed, kHead, heads + shared, shared)};
}

// Whether the new tokens are all that there are.
ValueId is_prompt(Builder& builder, Dim tokens, Dim total) {
  return builder.apply(kEqual, {builder.iota(kPosition, {}, total), builder.iota(kPosition, {}, tokens)});
}

// How many tokens each sequence had before these `tokens`: none for a prompt, whose count leaves out its padding. A
// count that is too low, or more than the past has `room` for, is an error.
ValueId past_counts(Builder& builder, ValueId counts, Dim tokens, Dim total, Dim room) {
  const ValueId before = builder.apply(kSub, {counts, builder.iota(kPosition, {}, tokens)});
  const ValueId may_be_padded = builder.apply(
      kAnd, {is_prompt(builder, tokens, total), builder.apply(kLess, {builder.scalar(kPosition, 0), counts})});
  const ValueId count = builder.apply(kSelect, {may_be_padded, apply_scalar(builder, kMax, before, 0), before});
  return checked_counts(builder, count, min(room, total - tokens));
}

// For each sequence: its `past_count` tokens of `past`, then those of `x`, then zeros up to `length`.
ValueId append_to_past(Builder& builder, std::optional<ValueId> past, ValueId x, ValueId past_count, Dim length) {
  const Shape shape = with_extent(builder.shape(x), kToken, length);
  Values parts{x, builder.broadcast(builder.scalar(builder.dtype(x), 0), with_extent(shape, kToken, 1))};
  if (past) parts.insert(parts.begin(), *past);
  const auto number = [&](Dim value) { return builder.iota(kPosition, {}, value); };
  const ValueId place = positions(builder, {length, 1}, 0);
  const ValueId token =
      builder.apply(kMin, {builder.apply(kSub, {place, past_count}), number(extent(builder, x, kToken))});
  const ValueId after_past = builder.apply(kAdd, {token, number(past ? extent(builder, *past, kToken) : Dim(0))});
  const ValueId source = builder.apply(kSelect, {builder.apply(kLess, {place, past_count}), place, after_past});
  return builder.gather(builder.concat(parts, kToken), shape, identity_index(shape), {kToken}, {source});
}

// As [batch, tokens]. Of a prompt's position_ids only the first counts, and the rest follow it.
ValueId rotary_positions(Builder& builder, Call& call, ValueId past_count, Dim total) {
  const Shape shape{extent(builder, call.operand(0), 0), extent(builder, call.operand(0), 1)};
  const auto from = [&](ValueId first) { return builder.apply(kAdd, {first, positions(builder, shape, 1)}); };
  if (!call.optional_operand(9)) return from(builder.reshape(past_count, {shape[0], 1}));
  const ValueId ids = builder.broadcast(integers(builder, call.operand(9), "position_ids"), shape);
  return builder.apply(kSelect, {is_prompt(builder, shape[1], total), from(builder.view(ids, shape, {0, 0})), ids});
}

// Hides the keys that are padding, or that causality or the window puts out of reach.
ValueId limit_reach(Builder& builder, Call& call, ValueId scores, ValueId counts, ValueId past_count) {
  const Shape& shape = builder.shape(scores);
  const ValueId key = positions(builder, shape, kFeature);
  const auto after_query = [&](int64_t distance) {
    return builder.apply(kAdd, {past_count, positions(builder, shape, kToken, distance)});
  };
  const bool is_causal = call.flag("causal", true);
  const int64_t window = call.integer("local_window_size", -1);
  if (window != -1 && (window < 1 || !is_causal)) {
    fail("its local_window_size is {}, but must be -1, or positive with causal=1", window);
  }
  scores = keep_scores(builder, scores, builder.apply(kLess, {key, counts}));
  if (is_causal) scores = keep_scores(builder, scores, builder.apply(kLessEqual, {key, after_query(0)}));
  if (window == -1 || window > kMaxExtent) return scores;
  return keep_scores(builder, scores, builder.apply(kLess, {after_query(-window), key}));
}

Values multi_head_attention(Builder& builder, Call& call) {
  refuse_operands(call, 8, {"past_sequence_length", "cache_indirection"});
  Projections projections = multi_head_projections(builder, call);
  if (const auto bias = call.optional_operand(3)) {
    const bool is_cached = call.optional_operand(1) && builder.rank(call.operand(1)) == 4;
    projections = add_projection_bias(builder, projections, *bias, is_cached);
  }
  Dim past = 0;
  if (call.optional_operand(6) || call.optional_operand(7)) {
    past = extent(builder, call.operand(6), kToken);
    projections.keys = builder.concat(Values{call.operand(6), projections.keys}, kToken);
    projections.values = builder.concat(Values{call.operand(7), projections.values}, kToken);
  }
  if (call.result_count() > 3) refuse("the output 'qk'");
  return {attend(builder, call, projections, past, call.optional_operand(4)), projections.keys, projections.values};
}

Values projected_attention(Builder& builder, Call& call) {
  refuse_operands(call, 6, {"past_sequence_length"});
  refuse_flags(call, {"past_present_share_buffer", "do_rotary"});
  call.ignore("rotary_embedding_dim");
  Projections projections = project(builder, call);
  Dim past = 0;
  if (const auto both = call.optional_operand(4)) {  // the keys, then the values
    require_rank(builder, *both, 5, "past");
    builder.require_equal(extent(builder, *both, 0), 2, "has past keys and past values");
    const Shape shape(builder.shape(*both).begin() + 1, builder.shape(*both).end());
    const auto after_past = [&](int half, ValueId x) {
      return builder.concat(Values{builder.reshape(builder.slice(*both, 0, half, 1), shape), x}, kToken);
    };
    past = shape[kToken];
    projections = {projections.queries, after_past(0, projections.keys), after_past(1, projections.values)};
  }
  const ValueId y = attend(builder, call, projections, past, call.optional_operand(3));
  if (call.result_count() < 2) return {y};
  const auto as_half = [&](ValueId x) { return builder.reshape(x, joined(Shape{1}, builder.shape(x))); };
  return {y, builder.concat(Values{as_half(projections.keys), as_half(projections.values)}, 0)};
}

Values group_query_attention(Builder& builder, Call& call) {
  refuse_operands(call, 11, {"head_sink", "k_scale", "v_scale", "q_norm_weight", "k_norm_weight"});
  refuse_flags(call, {"smooth_softmax", "qk_output", "sliding_window_cache", "kv_cache_bit_width"});
  call.choice("k_quant_type", {"NONE"});
  call.choice("v_quant_type", {"NONE"});
  call.ignore("qk_norm_epsilon");
  auto [queries, keys, values] = grouped_projections(builder, call);
  const Dim tokens = extent(builder, queries, kToken);
  const Dim total = call.known_dim(6, "total_sequence_length");
  builder.require_at_most(tokens, total, fmt::format("has {} new tokens of {} in all", tokens, total));
  const bool has_past = call.optional_operand(3) || call.optional_operand(4);
  const Dim room = has_past ? extent(builder, call.operand(3), kToken) : Dim(0);

  const ValueId last = integers(builder, call.operand(5), "seqlens_k");
  const ValueId counts =
      apply_scalar(builder, kAdd, builder.reshape(last, {extent(builder, queries, kBatch), 1, 1, 1}), 1);
  const ValueId past_count = past_counts(builder, counts, tokens, total, room);
  const bool is_interleaved = call.flag("rotary_interleaved");
  if (call.flag("do_rotary")) {
    const ValueId ids = rotary_positions(builder, call, past_count, total);
    const Rotation rotation = rotation_at(builder, call, 7, ids, cache_width(builder, call, 7), is_interleaved);
    queries = rotate(builder, queries, rotation);
    keys = rotate(builder, keys, rotation);
  } else {
    for (const size_t position : {7, 8, 9}) call.ignore_operand(position);  // the caches and position_ids
  }
  // A past that is longer than the total is a buffer of a fixed size, which the present keeps.
  const auto present = [&](size_t position, ValueId x) {
    const auto past = has_past ? std::optional(call.operand(position)) : std::nullopt;
    if (past) builder.require_equal(extent(builder, *past, kToken), room, "has a past value for each past key");
    return append_to_past(builder, past, x, past_count, max(room, total));
  };
  keys = present(3, keys);
  values = present(4, values);

  ValueId scores = scaled_scores(builder, queries, builder.slice(keys, kToken, 0, total), given_scale(call));
  scores = add_bias(builder, cap_scores(builder, scores, call.real("softcap", 0)), call.optional_operand(10));
  scores = limit_reach(builder, call, scores, counts, past_count);
  const ValueId weights = masked_softmax(builder, scores, kFeature);
  return {merge_heads(builder, mix_values(builder, weights, builder.slice(values, kToken, 0, total))), keys, values};
}

Values rotary_embedding_by_position(Builder& builder, Call& call) {
  refuse_flags(call, {"is_packed_batching"});
  if (call.real("scale", 1) != 1) refuse(fmt::format("scale={}", call.real("scale")));
  const ValueId input = call.operand(0);
  ValueId ids = integers(builder, call.operand(1), "position_ids");
  const Dim tokens = extent(builder, input, -2);
  if (builder.rank(ids) < 2) {  // the first token's
    ids = builder.apply(kAdd, {builder.reshape(ids, {}), positions(builder, {tokens}, 0)});
  }
  builder.require_equal(extent(builder, ids, -1), tokens, "has a position for each token");

  const Dim width = cache_width(builder, call, 2);
  const int64_t given = call.integer("rotary_embedding_dim", 0);
  const bool is_counted = call.integer("num_heads", 0) != 0 || given != 0;
  Dim heads = extent(builder, input, kHead);
  if (builder.rank(input) != 4) {
    heads = is_counted ? head_count(call, "num_heads") : floor_div(extent(builder, input, -1), 2 * width);
  }
  const ValueId x = split_heads(builder, input, heads);
  const Dim features = extent(builder, x, kFeature);
  const Dim rotated = given == 0 ? features : given;
  const std::string what = fmt::format("has an angle for each pair of {} features", rotated);
  const Dim pairs = 2 * width == features ? floor_div(rotated, 2) : width;
  builder.require_equal(2 * pairs, rotated, what);
  builder.require_at_most(1, pairs, what);
  builder.require_at_most(pairs, width, what);
  const Rotation rotation = rotation_at(builder, call, 2, ids, pairs, call.flag("interleaved"));
  return {merge_heads_like(builder, rotate(builder, x, rotation), input)};
}

constexpr Operator kOperators[] = {
    {"com.microsoft.Attention", 1, projected_attention},
    {"com.microsoft.GroupQueryAttention", 1, group_query_attention},
    {"com.microsoft.MultiHeadAttention", 1, multi_head_attention},
    {"com.microsoft.RotaryEmbedding", 1, rotary_embedding_by_position},
};

}  // namespace

std::span<const Operator> runtime_attention_operators() { return kOperators; }

}  // namespace braze::onnx
