// Operators that make a tensor, or move elements by their positions alone. The result's shape is PyTorch's.
#include <algorithm>

#include "braze/frontends/aten/operators.h"

namespace braze::aten {
namespace {

using enum Function;

Values fill_with(Builder& builder, Call& call, std::string_view name) {
  ValueId value = call.as(name, call.dtype());
  // An assignment may have more leading axes of one element than its target.
  const std::span<const Dim> shape = builder.shape(value);
  if (shape.size() > call.shape().size()) value = builder.reshape(value, joined(shape.last(call.shape().size()), {}));
  return {builder.broadcast(value, call.shape())};
}

Values full(Builder& builder, Call& call) { return fill_with(builder, call, "fill_value"); }
Values fill(Builder& builder, Call& call) { return fill_with(builder, call, "value"); }
Values scalar_tensor(Builder& builder, Call& call) { return fill_with(builder, call, "s"); }
Values copy(Builder& builder, Call& call) { return fill_with(builder, call, "src"); }
Values expand(Builder& builder, Call& call) { return fill_with(builder, call, "self"); }
Values empty(Builder& builder, Call& call) {
  return {builder.broadcast(builder.scalar(call.dtype(), 0), call.shape())};
}

Values arange(Builder& builder, Call& call) {
  const Index at = identity_index(call.shape());
  if (call.is_size("start") && call.is_size("step")) {
    const ValueId range = builder.iota(DType::kI64, call.shape(), call.size("start") + call.size("step") * at[0]);
    return {builder.cast(range, call.dtype())};
  }
  const DType wide = is_float(call.dtype()) ? DType::kF64 : DType::kI64;
  const ValueId steps = builder.apply(kMul, {builder.iota(wide, call.shape(), at[0]), call.as("step", wide)});
  return {builder.cast(builder.apply(kAdd, {steps, call.as("start", wide)}), call.dtype())};
}

Values reshape(Builder& builder, Call& call) { return {builder.reshape(call.tensor("self"), call.shape())}; }

Values permute(Builder& builder, Call& call) {
  const ValueId x = call.tensor("self");
  return {builder.transpose(x, resolve_axes(call.integers("dims"), builder.rank(x)))};
}

// Counted from the end if it is negative.
Dim position_on(Dim length, Dim position) {
  if (provably_le(0, position)) return position;
  return position + length * (provably_lt(position, 0) ? 1 : min(max(-position, 0), 1));
}

Dim slice_start(const Call& call, Dim length) {
  if (!call.has("start")) return 0;
  const Dim given = call.size("start");
  // The ends of int64 stand for "all the way", and can't take part in arithmetic.
  const Dim start = given.is_constant() ? std::clamp(given.value(), -kMaxExtent, kMaxExtent) : given;
  return min(max(position_on(length, start), 0), length);
}

Values slice(Builder& builder, Call& call) {
  const ValueId x = call.tensor("self");
  const int axis = call.axis("dim", x);
  const Dim start = slice_start(call, extent(builder, x, axis));
  const Dim step = call.size("step");
  return {remap_axis(builder, x, axis, call.shape()[axis], [&](Dim i) { return start + i * step; })};
}

Values slice_scatter(Builder& builder, Call& call) {
  const ValueId x = call.tensor("self");
  const ValueId source = call.as("src", call.dtype());
  const int axis = call.axis("dim", x);
  const Dim length = extent(builder, x, axis);
  const Dim count = extent(builder, source, axis);
  const Dim start = slice_start(call, length);
  const Dim step = call.size("step");
  if (step == 1 || count == 0) {
    const ValueId rest = builder.slice(x, axis, start + count, length - start - count);
    return {builder.concat(Values{builder.slice(x, axis, 0, start), source, rest}, axis)};
  }
  const auto nearest = [&](Dim i) { return min(floor_div(max(i - start, 0), step), count - 1); };
  const Dim at = Dim::index(axis, length);
  const ValueId miss = builder.iota(DType::kI64, call.shape(), start + nearest(at) * step - at);
  const ValueId spread = remap_axis(builder, source, axis, length, nearest);
  return {builder.apply(kSelect, {apply_scalar(builder, kEqual, miss, 0), spread, x})};
}

Values select(Builder& builder, Call& call) {
  const ValueId x = call.tensor("self");
  return {builder.take(x, call.tensor("index"), call.axis("dim", x))};
}

Values diagonal(Builder& builder, Call& call) {
  const ValueId x = call.tensor("self");
  const int rows = call.axis("dim1", x);
  const int columns = call.axis("dim2", x);
  const Dim offset = call.size("offset");
  const Index at = identity_index(call.shape());
  Index map;
  for (int axis = 0, next = 0; axis < builder.rank(x); ++axis) {
    map.push_back(axis == rows      ? at.back() + max(-offset, 0)
                  : axis == columns ? at.back() + max(offset, 0)
                                    : at[next++]);
  }
  return {builder.view(x, call.shape(), map)};
}

Values unfold(Builder& builder, Call& call) {
  const ValueId x = call.tensor("self");
  if (builder.rank(x) == 0) return {builder.broadcast(x, call.shape())};
  const int axis = call.axis("dimension", x);
  Index map = identity_index(call.shape());
  map[axis] = map[axis] * call.size("step") + map.back();
  map.pop_back();
  return {builder.view(x, call.shape(), map)};
}

// The tracer has made sure that `self` is contiguous, and that the offset is from its first element.
Values as_strided(Builder& builder, Call& call) {
  const ValueId x = call.tensor("self");
  const Shape strides = call.sizes("stride");
  const Index at = identity_index(call.shape());
  Dim offset = call.has("storage_offset") ? call.size("storage_offset") : 0;
  Dim last = offset;
  for (size_t axis = 0; axis < at.size(); ++axis) {
    offset = offset + at[axis] * strides[axis];
    last = last + (call.shape()[axis] - 1) * strides[axis];
  }
  if (product(call.shape()) == 0) return empty(builder, call);
  builder.require_at_most(last + 1, product(builder.shape(x)), "reads memory by strides");
  return {builder.view(x, call.shape(), delinearize(offset, builder.shape(x)))};
}

Values flip(Builder& builder, Call& call) {
  ValueId x = call.tensor("self");
  if (builder.rank(x) == 0) return {x};
  for (const int axis : resolve_axes(call.integers("dims"), builder.rank(x))) {
    x = builder.slice(x, axis, call.shape()[axis] - 1, call.shape()[axis], -1);
  }
  return {x};
}

Values repeat(Builder& builder, Call& call) {
  const ValueId x = call.tensor("self");
  if (product(call.shape()) == 0) return empty(builder, call);
  const Index at = identity_index(call.shape());
  Index map(at.end() - builder.rank(x), at.end());
  for (int axis = 0; axis < builder.rank(x); ++axis) map[axis] = mod(map[axis], extent(builder, x, axis));
  return {builder.view(x, call.shape(), map)};
}

Values cat(Builder& builder, Call& call) {
  Values parts;
  for (const std::optional<ValueId>& part : call.tensors("tensors")) {
    // PyTorch skips an empty vector, whatever the others' rank.
    if (builder.shape(*part) != Shape{0}) parts.push_back(builder.cast(*part, call.dtype()));
  }
  return parts.empty() ? empty(builder, call) : Values{builder.concat(parts, call.axis("dim", parts[0]))};
}

Values constant_pad(Builder& builder, Call& call) {
  ValueId x = call.tensor("self");
  const Shape pads = call.sizes("pad");
  for (size_t i = 0; i < pads.size(); i += 2) {
    const int axis = builder.rank(x) - 1 - static_cast<int>(i / 2);
    x = pad_axis(builder, x, axis, max(pads[i], 0), max(pads[i + 1], 0), call.as("value", call.dtype()));
    x = builder.slice(x, axis, max(-pads[i], 0), call.shape()[axis]);  // negative pads crop
  }
  return {x};
}

constexpr Operator kOperators[] = {
    {"_unsafe_view.default", reshape},
    {"alias.default", reshape},
    {"arange.start_step", arange},
    {"as_strided.default", as_strided},
    {"cat.default", cat},
    {"constant_pad_nd.default", constant_pad},
    {"copy.default", copy},
    {"detach.default", reshape},
    {"diagonal.default", diagonal},
    {"empty.memory_format", empty},
    {"empty_like.default", empty},
    {"empty_permuted.default", empty},
    {"empty_strided.default", empty},
    {"expand.default", expand},
    {"fill.Scalar", fill},
    {"fill.Tensor", fill},
    {"flip.default", flip},
    {"full.default", full},
    {"full_like.default", full},
    {"permute.default", permute},
    {"repeat.default", repeat},
    {"scalar_tensor.default", scalar_tensor},
    {"select.int", select},
    {"slice.Tensor", slice},
    {"slice_scatter.default", slice_scatter},
    {"squeeze.default", reshape},
    {"squeeze.dim", reshape},
    {"squeeze.dims", reshape},
    {"unfold.default", unfold},
    {"unsqueeze.default", reshape},
    {"view.default", reshape},
};

}  // namespace

std::span<const Operator> layout_operators() { return kOperators; }

}  // namespace braze::aten
