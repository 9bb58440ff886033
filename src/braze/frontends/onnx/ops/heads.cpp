#include "braze/frontends/onnx/ops/heads.h"

#include <cmath>

namespace braze::onnx {

using enum Function;

ValueId split_heads(Builder& builder, ValueId x, Dim heads) {
  const Shape& shape = builder.shape(x);
  if (builder.rank(x) == 4) {
    builder.require_equal(shape[kHead], heads, fmt::format("has {} heads in {}", heads, to_string(shape)));
    return x;
  }
  if (builder.rank(x) != 3) fail("it needs rank 3 or 4, but has {}", to_string(shape));
  return builder.move_axis(builder.reshape(x, {shape[0], shape[1], heads, floor_div(shape[2], heads)}), 2, kHead);
}

ValueId merge_heads(Builder& builder, ValueId x) {
  const Shape& shape = builder.shape(x);
  return builder.reshape(builder.move_axis(x, kHead, 2),
                         {shape[kBatch], shape[kToken], shape[kHead] * shape[kFeature]});
}

ValueId merge_heads_like(Builder& builder, ValueId x, ValueId original) {
  return builder.rank(original) == 4 ? x : merge_heads(builder, x);
}

ValueId scaled_scores(Builder& builder, ValueId queries, ValueId keys, std::optional<double> scale) {
  keys = repeat_heads(builder, keys, kHead, extent(builder, queries, kHead));
  const ValueId scores = builder.matmul(queries, builder.move_axis(keys, kToken, kFeature));
  if (scale) return apply_scalar(builder, kMul, scores, *scale);
  const ValueId features = builder.iota(DType::kI64, {}, extent(builder, queries, kFeature));
  return builder.apply(kMul,
                       {scores, builder.apply(kRsqrt, {builder.cast(features, compute_type(builder.dtype(scores)))})});
}

ValueId mix_values(Builder& builder, ValueId weights, ValueId values) {
  return builder.matmul(stored_as(builder, weights, builder.dtype(values)),
                        repeat_heads(builder, values, kHead, extent(builder, weights, kHead)));
}

ValueId cap_scores(Builder& builder, ValueId scores, double cap) {
  if (cap <= 0) return scores;
  return apply_scalar(builder, kMul, builder.apply(kTanh, {apply_scalar(builder, kDiv, scores, cap)}), cap);
}

ValueId keep_scores(Builder& builder, ValueId scores, ValueId allowed) {
  return builder.apply(kSelect, {allowed, scores, builder.scalar(builder.dtype(scores), -HUGE_VAL)});
}

ValueId rotate(Builder& builder, ValueId x, const Rotation& rotation) {
  const Shape& shape = builder.shape(x);
  const Dim rotated = rotation.features;
  const Dim pairs = floor_div(rotated, 2);
  const std::string what = fmt::format("rotates {} of {} features in pairs", rotated, shape[kFeature]);
  builder.require_at_most(0, rotated, what);
  builder.require_at_most(rotated, shape[kFeature], what);
  builder.require_equal(2 * pairs, rotated, what);

  const auto for_each_head = [&](ValueId angles) {
    angles = builder.broadcast(angles, {shape[kBatch], shape[kToken], pairs});
    return builder.reshape(angles, {shape[kBatch], 1, shape[kToken], pairs});
  };
  const ValueId cosine = for_each_head(rotation.cosine);
  const ValueId sine = for_each_head(rotation.sine);
  const int64_t step = rotation.is_interleaved ? 2 : 1;
  const ValueId real = builder.slice(x, kFeature, 0, pairs, step);
  const ValueId imaginary = builder.slice(x, kFeature, rotation.is_interleaved ? 1 : pairs, pairs, step);
  const auto times = [&](ValueId left, ValueId right) { return builder.apply(kMul, {left, right}); };
  const Values halves{builder.apply(kSub, {times(real, cosine), times(imaginary, sine)}),
                      builder.apply(kAdd, {times(real, sine), times(imaginary, cosine)})};
  ValueId turned = builder.concat(halves, kFeature);
  if (rotation.is_interleaved) {
    turned = remap_axis(builder, turned, kFeature, rotated, [&](Dim i) { return mod(i, 2) * pairs + floor_div(i, 2); });
  }
  const ValueId rest = builder.slice(x, kFeature, rotated, shape[kFeature] - rotated);
  return builder.concat(Values{turned, rest}, kFeature);
}

}  // namespace braze::onnx
