// Softmax and the norms.
#include "braze/frontends/onnx/ops/common.h"

namespace braze::onnx {
namespace {

using enum Function;

template <ValueId (*normalize)(Builder&, ValueId, int)>
Values along_axis(Builder& builder, Call& call) {
  const ValueId x = call.operand(0);
  if (call.opset() >= 13) return {normalize(builder, x, resolve_axis(call.integer("axis", -1), builder.rank(x)))};

  // Before opset 13, the axis and all those after it are taken as one.
  const int axis = resolve_axis(call.integer("axis", 1), builder.rank(x));
  const std::span shape(builder.shape(x));
  const ValueId rows = builder.reshape(x, joined(shape.first(axis), Shape{product(shape.subspan(axis))}));
  return {builder.reshape(normalize(builder, rows, axis), builder.shape(x))};
}

// The type of a norm's statistics.
DType stash_type(Call& call) {
  const DType dtype = call.has("stash_type") ? call.dtype("stash_type") : DType::kF32;
  if (dtype == DType::kF32 || dtype == DType::kF64) return dtype;
  unsupported("a stash_type of {} is not supported. Export with FLOAT or DOUBLE.", name_of(dtype));
}

Normalized normalize(Builder& builder, Call& call, Normalized (*norm)(Builder&, ValueId, int, double)) {
  ValueId x = call.operand(0);
  if (stash_type(call) == DType::kF64) x = builder.cast(x, DType::kF64);
  return norm(builder, x, resolve_axis(call.integer("axis", -1), builder.rank(x)), call.real("epsilon", 1e-5F));
}

// A gain or a bias may not make `x` larger.
ValueId apply_weight(Builder& builder, Function function, ValueId x, ValueId weight) {
  return builder.apply(function, {x, builder.broadcast(weight, builder.shape(x))});
}

Values layer_normalization(Builder& builder, Call& call) {
  const Normalized normalized = normalize(builder, call, layer_norm);
  ValueId y = apply_weight(builder, kMul, normalized.value, call.operand(1));
  if (const auto bias = call.optional_operand(2)) y = apply_weight(builder, kAdd, y, *bias);
  return {stored_as(builder, y, builder.dtype(call.operand(0))), stored_as(builder, normalized.mean, stash_type(call)),
          stored_as(builder, normalized.inverse_deviation, stash_type(call))};
}

Values rms_normalization(Builder& builder, Call& call) {
  const ValueId gain = call.operand(1);
  const ValueId y = apply_weight(builder, kMul, normalize(builder, call, rms_norm).value, gain);
  return {stored_as(builder, y, builder.dtype(gain))};
}

Values simplified_layer_normalization(Builder& builder, Call& call) {
  const ValueId gain = call.operand(1);
  const Normalized normalized = normalize(builder, call, rms_norm);
  return {stored_as(builder, apply_weight(builder, kMul, normalized.value, gain), builder.dtype(gain)),
          stored_as(builder, normalized.inverse_deviation, stash_type(call))};
}

// A norm of input + skip + bias, which is a result too. Only the centred norm has a mean and a beta.
template <bool kIsCentred>
Values skip_normalization(Builder& builder, Call& call) {
  const ValueId x = call.operand(0);
  const DType dtype = builder.dtype(x);
  ValueId sum = apply_weight(builder, kAdd, x, call.operand(1));
  if (const auto bias = call.optional_operand(kIsCentred ? 4 : 3)) sum = apply_weight(builder, kAdd, sum, *bias);
  const int axis = resolve_axis(-1, builder.rank(x));
  const Normalized normalized = (kIsCentred ? layer_norm : rms_norm)(builder, sum, axis, call.real("epsilon", 1e-12F));
  ValueId y = apply_weight(builder, kMul, normalized.value, call.operand(2));
  if (kIsCentred && call.optional_operand(3)) y = apply_weight(builder, kAdd, y, call.operand(3));
  const ValueId inverse_deviation = stored_as(builder, normalized.inverse_deviation, DType::kF32);
  const ValueId mean = kIsCentred ? stored_as(builder, normalized.mean, DType::kF32)
                                  : builder.broadcast(builder.scalar(DType::kF32, 0), builder.shape(inverse_deviation));
  return {stored_as(builder, y, dtype), mean, inverse_deviation, stored_as(builder, sum, dtype)};
}

// The number of ones in each row of the mask, which is the length of a sequence that is padded at its end.
ValueId mask_lengths(Builder& builder, std::optional<ValueId> mask, const Shape& tokens) {
  if (!mask) return builder.broadcast(builder.scalar(DType::kI32, 0), {tokens[0]});
  const ValueId is_one = apply_scalar(builder, kEqual, builder.broadcast(*mask, tokens), 1);
  return builder.reduce(Reduction::kSum, builder.cast(is_one, DType::kI32), std::vector{1}, false);
}

// BERT's first layer: a norm of the sum of a token's, a position's and a segment's embeddings.
Values embed_layer_normalization(Builder& builder, Call& call) {
  call.ignore("mask_index_type");  // only says whether the lengths are wanted
  const auto table = [&](size_t position, std::string_view role) {
    require_rank(builder, call.operand(position), 2, role);
    return call.operand(position);
  };
  require_rank(builder, call.operand(0), 2, "input_ids");
  const Shape& tokens = builder.shape(call.operand(0));
  const ValueId places = table(3, "position_embedding");
  const std::optional<ValueId> ids = call.optional_operand(8);
  if (!ids) {
    const Dim most = extent(builder, places, 0);
    builder.require_at_most(tokens[1], most, fmt::format("has embeddings for {} positions", most));
  }
  ValueId sum = look_up(builder, table(2, "word_embedding"), call.operand(0));
  sum = apply_weight(builder, kAdd, sum, ids ? look_up(builder, places, *ids) : builder.slice(places, 0, 0, tokens[1]));
  if (call.optional_operand(1) || call.optional_operand(4)) {
    sum = apply_weight(builder, kAdd, sum, look_up(builder, table(4, "segment_embedding"), call.operand(1)));
  }
  const ValueId normalized = layer_norm(builder, sum, 2, call.real("epsilon", 1e-12F)).value;
  const ValueId y =
      apply_weight(builder, kAdd, apply_weight(builder, kMul, normalized, call.operand(5)), call.operand(6));
  return {stored_as(builder, y, builder.dtype(sum)), mask_lengths(builder, call.optional_operand(7), tokens), sum};
}

Values batch_normalization(Builder& builder, Call& call) {
  if (call.flag("training_mode") || call.result_count() > 1) {
    unsupported("training mode is not supported. Export the model after calling eval() on it.");
  }
  call.ignore("momentum");
  const ValueId x = call.operand(0);
  const auto per_channel = [&](size_t position, std::string_view role) {
    require_rank(builder, call.operand(position), 1, role);
    Shape shape(std::max(builder.rank(x) - 1, 1), 1);
    if (builder.rank(x) > 1) shape[0] = extent(builder, x, 1);
    return builder.reshape(widened(builder, call.operand(position)), shape);
  };
  const ValueId variance = apply_scalar(builder, kAdd, per_channel(4, "variance"), call.real("epsilon", 1e-5F));
  const ValueId gain = builder.apply(kDiv, {per_channel(1, "scale"), builder.apply(kSqrt, {variance})});
  const ValueId scaled = apply_weight(builder, kMul, apply_weight(builder, kSub, x, per_channel(3, "mean")), gain);
  return {stored_as(builder, apply_weight(builder, kAdd, scaled, per_channel(2, "bias")), builder.dtype(x))};
}

// Over each of so many groups of an example's channels. A gain and a bias go with each of so many `runs` of channels.
Values normalize_groups(Builder& builder, Call& call, Dim groups, Dim runs, DType statistics) {
  ValueId x = call.operand(0);
  const TensorType type = builder.type(x);
  const Dim places = product(std::span(type.shape).subspan(2));
  const auto split = [&](ValueId value, Dim parts) {
    builder.require_equal(mod(type.shape[1], parts), 0,
                          fmt::format("splits {} channels into {} groups", type.shape[1], parts));
    return builder.reshape(value, {type.shape[0], parts, floor_div(type.shape[1], parts) * places});
  };
  if (statistics == DType::kF64) x = builder.cast(x, DType::kF64);
  ValueId y = split(layer_norm(builder, split(x, groups), 2, call.real("epsilon", 1e-5F)).value, runs);
  y = builder.apply(kMul, {y, builder.reshape(call.operand(1), {runs, 1})});
  y = builder.apply(kAdd, {y, builder.reshape(call.operand(2), {runs, 1})});
  return {builder.reshape(stored_as(builder, y, type.dtype), type.shape)};
}

Dim channels_of(const Builder& builder, ValueId x) {
  require_rank(builder, x, std::max(builder.rank(x), 2), "input");
  return extent(builder, x, 1);
}

Values group_normalization(Builder& builder, Call& call) {
  const int64_t groups = call.integer("num_groups");
  if (groups < 1 || groups > kMaxExtent) fail("its num_groups is {}, which is not a size", groups);
  const Dim channels = channels_of(builder, call.operand(0));
  return normalize_groups(builder, call, groups, call.opset() < 21 ? groups : channels, stash_type(call));
}

Values instance_normalization(Builder& builder, Call& call) {
  const Dim channels = channels_of(builder, call.operand(0));
  return normalize_groups(builder, call, channels, channels, DType::kF32);
}

constexpr Operator kOperators[] = {
    {"BatchNormalization", 9, batch_normalization},
    {"GroupNormalization", 18, group_normalization},
    {"InstanceNormalization", 6, instance_normalization},
    {"LayerNormalization", 1, layer_normalization},  // ONNX Runtime had it before opset 17 did
    {"LogSoftmax", 1, along_axis<log_softmax>},
    {"RMSNormalization", 23, rms_normalization},
    {"SimplifiedLayerNormalization", 1, simplified_layer_normalization},
    {"Softmax", 1, along_axis<softmax>},
    {"com.microsoft.EmbedLayerNormalization", 1, embed_layer_normalization},
    {"com.microsoft.SkipLayerNormalization", 1, skip_normalization<true>},
    {"com.microsoft.SkipSimplifiedLayerNormalization", 1, skip_normalization<false>},
};

}  // namespace

std::span<const Operator> normalization_operators() { return kOperators; }

}  // namespace braze::onnx
