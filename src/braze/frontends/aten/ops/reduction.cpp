// Reductions, scans, softmax and LayerNorm.
#include <algorithm>

#include "braze/frontends/aten/operators.h"
#include "braze/frontends/top_k.h"

namespace braze::aten {
namespace {

using enum Function;

// No axes means all of them. A tensor of rank 0 has none to fold, though it may be given 0 or -1.
std::vector<int> axes_of(const Builder& builder, const Call& call, ValueId x) {
  const std::vector<int64_t> given = call.integers("dim");
  if (given.empty() || builder.rank(x) == 0) return axes_from(0, builder.rank(x));
  std::vector<int> axes = resolve_axes(given, builder.rank(x));
  std::ranges::sort(axes);
  return axes;
}

// Along one axis, keeping the shape.
template <ValueId (*step)(Builder&, ValueId, int)>
Values along_axis(Builder& builder, Call& call) {
  ValueId x = call.as("self", call.dtype());
  if (builder.rank(x) == 0) x = builder.reshape(x, {1});
  return {builder.reshape(step(builder, x, call.axis("dim", x)), call.shape())};
}

template <Reduction reduction>
Values reduce(Builder& builder, Call& call) {
  const ValueId x = call.as("self", call.dtype());
  // A sum of bools would wrap in the bytes that hold them.
  const Reduction fold = reduction == Reduction::kSum && call.dtype() == DType::kBool ? Reduction::kMax : reduction;
  return {reduce_any_type(builder, fold, x, axes_of(builder, call, x), call.flag("keepdim"))};
}

Values any(Builder& builder, Call& call) {
  const ValueId x = call.as("self", DType::kBool);
  const std::vector<int> axes =
      call.has("dim") && call.sizes("dim").empty() ? std::vector<int>() : axes_of(builder, call, x);
  return {builder.cast(reduce_any_type(builder, Reduction::kMax, x, axes, call.flag("keepdim")), call.dtype())};
}

Values average(Builder& builder, Call& call) {
  const ValueId x = call.as("self", call.dtype());
  return {mean(builder, x, axes_of(builder, call, x), call.flag("keepdim"))};
}

Values variance_and_mean(Builder& builder, Call& call) {
  const ValueId x = widened(builder, call.tensor("self"));
  const DType dtype = builder.dtype(x);
  const std::vector<int> axes = axes_of(builder, call, x);
  Dim count = 1;
  for (const int axis : axes) count = count * extent(builder, x, axis);
  const ValueId correction = call.has("correction") ? call.as("correction", dtype) : builder.scalar(dtype, 1);
  const ValueId freedom =
      apply_scalar(builder, kMax, builder.apply(kSub, {builder.iota(dtype, {}, count), correction}), 0);
  const ValueId centre = mean(builder, x, axes, true);
  const ValueId centred = builder.apply(kSub, {x, centre});
  const ValueId squares =
      builder.reduce(Reduction::kSum, builder.apply(kMul, {centred, centred}), axes, call.flag("keepdim"));
  return {builder.apply(kDiv, {squares, freedom}), builder.reshape(centre, call.shape())};
}

Values variance(Builder& builder, Call& call) { return {variance_and_mean(builder, call).front()}; }

template <Reduction reduction>
Values position(Builder& builder, Call& call) {
  ValueId x = call.tensor("self");
  const bool is_flat = !call.has("dim") || builder.rank(x) == 0;
  if (is_flat) x = builder.reshape(x, {product(builder.shape(x))});
  const int axis = is_flat ? 0 : call.axis("dim", x);
  return {builder.reshape(position_of_extreme(builder, reduction, x, axis, Tie::kFirst, false), call.shape())};
}

template <Reduction reduction>
Values extreme_and_position(Builder& builder, Call& call) {
  return {reduce<reduction>(builder, call).front(), position<reduction>(builder, call).front()};
}

template <Reduction reduction>
ValueId scan(Builder& builder, ValueId x, int axis) {
  if (builder.dtype(x) == DType::kBool) unsupported("a running sum or product must be of numbers. Give another dtype.");
  return builder.scan(reduction, x, axis);
}

Values normalize_layer(Builder& builder, Call& call) {
  const ValueId x = call.tensor("input");
  const int first_axis = builder.rank(x) - static_cast<int>(call.sizes("normalized_shape").size());
  const Normalized normalized = layer_norm(builder, x, first_axis, call.real("eps"));
  ValueId y = normalized.value;
  if (call.has("weight")) y = builder.apply(kMul, {y, call.tensor("weight")});
  if (call.has("bias")) y = builder.apply(kAdd, {y, call.tensor("bias")});
  return {y, normalized.mean, normalized.inverse_deviation};
}

Values top_elements(Builder& builder, Call& call) {
  const ValueId x = call.tensor("self");
  if (builder.rank(x) == 0) return {x, builder.scalar(DType::kI64, 0)};
  const TopK top = top_k(builder, x, call.axis("dim", x), call.size("k"), call.flag("largest"));
  return {top.values, top.positions};
}

constexpr Operator kOperators[] = {
    {"_log_softmax.default", along_axis<log_softmax>},
    {"_safe_softmax.default", along_axis<masked_softmax>},
    {"_softmax.default", along_axis<softmax>},
    {"amax.default", reduce<Reduction::kMax>},
    {"amin.default", reduce<Reduction::kMin>},
    {"any.default", any},
    {"any.dim", any},
    {"any.dims", any},
    {"argmax.default", position<Reduction::kMax>},
    {"argmin.default", position<Reduction::kMin>},
    {"cumprod.default", along_axis<scan<Reduction::kProduct>>},
    {"cumsum.default", along_axis<scan<Reduction::kSum>>},
    {"max.default", reduce<Reduction::kMax>},
    {"max.dim", extreme_and_position<Reduction::kMax>},
    {"mean.default", average},
    {"mean.dim", average},
    {"min.default", reduce<Reduction::kMin>},
    {"min.dim", extreme_and_position<Reduction::kMin>},
    {"native_layer_norm.default", normalize_layer},
    {"prod.default", reduce<Reduction::kProduct>},
    {"prod.dim_int", reduce<Reduction::kProduct>},
    {"sum.default", reduce<Reduction::kSum>},
    {"sum.dim_IntList", reduce<Reduction::kSum>},
    {"var.correction", variance},
    {"var_mean.correction", variance_and_mean},
    {"topk.default", top_elements},
};

}  // namespace

std::span<const Operator> reduction_operators() { return kOperators; }

}  // namespace braze::aten
