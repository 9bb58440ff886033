// Operators that rearrange elements by their position alone. Nearly all are views.
#include <algorithm>
#include <numeric>

#include "braze/frontends/onnx/ops/common.h"
#include "braze/support/text.h"

namespace braze::onnx {
namespace {

void require_length(size_t length, size_t expected, std::string_view role) {
  if (length != expected) fail("it has {} {}, but needs {}", length, role, expected);
}

Values reshape(Builder& builder, Call& call) {
  const ValueId x = call.operand(0);
  const Shape& from = builder.shape(x);
  Shape shape = call.known_dims(1, "shape");
  const std::string what = fmt::format("reshapes {} to {}", to_string(from), to_string(shape));
  const bool zero_copies = !call.flag("allowzero");
  std::optional<size_t> inferred;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 0 && zero_copies) {
      if (axis >= from.size()) fail("it {}, where a 0 has no extent to copy", what);
      shape[axis] = from[axis];
    } else if (shape[axis] == -1) {
      if (inferred) fail("it {}, but only one extent may be -1", what);
      inferred = axis;
      shape[axis] = 1;
    }
    builder.require_at_most(0, shape[axis], what);
  }
  if (inferred) {
    const Dim rest = product(shape);
    if (rest == 0) fail("it {}, where the -1 could be anything", what);
    const std::optional<Dim> quotient = exact_div(product(from), rest);
    shape[*inferred] = quotient ? *quotient : floor_div(product(from), rest);
  }
  return {builder.reshape(x, shape)};
}

Values flatten(Builder& builder, Call& call) {
  const ValueId x = call.operand(0);
  const int64_t given = call.integer("axis", 1);
  const int axis = given == builder.rank(x) ? builder.rank(x) : resolve_axis(given, builder.rank(x));
  const std::span shape(builder.shape(x));
  return {builder.reshape(x, {product(shape.first(axis)), product(shape.subspan(axis))})};
}

Values squeeze(Builder& builder, Call& call) {
  const ValueId x = call.operand(0);
  const Shape& from = builder.shape(x);
  const std::vector<int> axes = resolve_axes(call.moved_integers("axes", 1, 13).value_or(Integers{}), builder.rank(x));
  Shape shape;
  for (int axis = 0; axis < builder.rank(x); ++axis) {
    if (axes.empty() ? from[axis] == 1 : std::ranges::count(axes, axis) > 0) {
      builder.require_equal(from[axis], 1, fmt::format("squeezes axis {} of {}", axis, to_string(from)));
      continue;
    }
    if (axes.empty() && !from[axis].is_constant()) {
      builder.require_at_most(2, from[axis], "squeezes every axis of extent 1, so its result's rank would change");
    }
    shape.push_back(from[axis]);
  }
  return {builder.reshape(x, shape)};
}

Values unsqueeze(Builder& builder, Call& call) {
  const ValueId x = call.operand(0);
  const std::optional<Integers> given = call.moved_integers("axes", 1, 13);
  if (!given) fail("its axes are missing");
  std::vector<int> axes = resolve_axes(*given, builder.rank(x) + static_cast<int>(given->size()));
  std::ranges::sort(axes);
  Shape shape = builder.shape(x);
  for (const int axis : axes) shape.insert(shape.begin() + axis, 1);
  return {builder.reshape(x, shape)};
}

Values transpose(Builder& builder, Call& call) {
  const ValueId x = call.operand(0);
  std::vector<int> permutation = axes_from(0, builder.rank(x));
  std::ranges::reverse(permutation);
  if (call.has("perm")) permutation = resolve_axes(call.integers("perm"), builder.rank(x));
  require_length(permutation.size(), builder.shape(x).size(), "axes in perm");
  return {builder.transpose(x, permutation)};
}

Values expand(Builder& builder, Call& call) {
  const ValueId x = call.operand(0);
  const Shape shape = call.known_dims(1, "shape");
  for (const Dim& dim : shape) builder.require_at_most(0, dim, "expands to " + to_string(shape));
  return {builder.broadcast(x, builder.broadcast_shapes(builder.shape(x), shape))};
}

Values tile(Builder& builder, Call& call) {
  ValueId x = call.operand(0);
  const Shape from = builder.shape(x);
  const std::vector<Dim> repeats = call.known_dims(1, "repeats");
  require_length(repeats.size(), from.size(), "repeats");
  for (int axis = 0; axis < builder.rank(x); ++axis) {
    builder.require_at_most(0, repeats[axis], "repeats " + to_string(repeats) + " times");
    x = remap_axis(builder, x, axis, from[axis] * repeats[axis],
                   [&](Dim position) { return mod(position, from[axis]); });
  }
  return {x};
}

Values concat(Builder& builder, Call& call) {
  const Values parts = call.operands();
  return {builder.concat(parts, resolve_axis(call.integer("axis"), builder.rank(parts.front())))};
}

Values split(Builder& builder, Call& call) {
  const ValueId x = call.operand(0);
  const int axis = resolve_axis(call.integer("axis", 0), builder.rank(x));
  const Dim whole = extent(builder, x, axis);
  const int64_t count = call.integer("num_outputs", call.result_count());
  if (count != call.result_count() || count == 0) fail("it splits {} ways into {} outputs", count, call.result_count());

  std::vector<Dim> sizes(count, ceil_div(whole, count));
  if (const auto given = call.moved_dims("split", 1, 13)) {
    require_length(given->size(), sizes.size(), "sizes");
    sizes = *given;
  } else if (call.has("num_outputs")) {
    sizes.back() = whole - sizes.back() * (count - 1);  // only this form allows a short last part
  }

  const std::string what = fmt::format("splits {} into {}", whole, to_string(sizes));
  std::vector<Dim> starts{0};
  for (const Dim& size : sizes) {
    builder.require_at_most(0, size, what);
    starts.push_back(starts.back() + size);
  }
  builder.require_equal(starts.back(), whole, what);
  Values parts;
  for (size_t i = 0; i < sizes.size(); ++i) parts.push_back(builder.slice(x, axis, starts[i], sizes[i]));
  return parts;
}

// No axis is longer than this, and sums of a few such numbers don't overflow.
int64_t longest(Dim length) { return std::clamp<int64_t>(length.bounds().max, 1, int64_t{1} << 60U); }

// A start or end of a Slice as a position, not yet clamped to the axis.
Dim slice_position(Builder& builder, Dim bound, Dim length) {
  const auto [lowest, highest] = bound.bounds();
  // Exporters write the ends of int64 for "all the way", and those can't take part in arithmetic.
  if (lowest >= longest(length)) return length;
  if (highest < -longest(length)) return -1;
  if (provably_le(0, bound)) return bound;
  if (provably_lt(bound, 0)) return bound + length;

  // The sign of `-n` or `n - 1` is in doubt only when n is 0. Excluding that keeps the shapes simple.
  const Dim usual = if_nothing_is_empty(bound);
  if (highest == 0 && bound.offset() == 0 && provably_lt(usual, 0)) {
    builder.require_at_most(bound, -1, fmt::format("counts {} from the end of an axis", bound));
    return bound + length;
  }
  if (lowest == -1 && bound.offset() == -1 && provably_le(0, usual)) {
    builder.require_at_most(0, bound, fmt::format("counts {} from the start of an axis", bound));
    return bound;
  }
  return bound + length * min(max(-bound, 0), 1);
}

ValueId slice_axis(Builder& builder, ValueId x, int axis, Dim start, Dim end, int64_t step) {
  if (step == 0) fail("its step is 0");
  const Dim length = extent(builder, x, axis);
  step = std::clamp(step, -longest(length), longest(length));
  const Dim highest = step > 0 ? length : length - 1;
  start = min(max(slice_position(builder, start, length), 0), highest);
  end = min(max(slice_position(builder, end, length), step > 0 ? 0 : -1), highest);
  const Dim distance = max(step > 0 ? end - start : start - end, 0);
  return builder.slice(x, axis, start, ceil_div(distance, std::abs(step)), step);
}

Values slice(Builder& builder, Call& call) {
  ValueId x = call.operand(0);
  const auto starts = call.moved_dims("starts", 1, 10);
  const auto ends = call.moved_dims("ends", 2, 10);
  if (!starts || !ends) fail("its starts or ends are missing");
  const size_t count = starts->size();
  Integers leading(count);
  std::iota(leading.begin(), leading.end(), 0);
  const std::vector<int> axes = resolve_axes(call.moved_integers("axes", 3, 10).value_or(leading), builder.rank(x));
  const Integers steps = call.optional_operand(4) ? call.known_integers(4, "steps") : Integers(count, 1);
  require_length(ends->size(), count, "ends");
  require_length(axes.size(), count, "axes");
  require_length(steps.size(), count, "steps");
  for (size_t i = 0; i < count; ++i) x = slice_axis(builder, x, axes[i], (*starts)[i], (*ends)[i], steps[i]);
  return {x};
}

// The position inside an axis that one outside it repeats.
Dim pad_source(std::string_view mode, Dim position, Dim length) {
  if (mode == "edge") return min(max(position, 0), length - 1);
  if (mode == "wrap") return mod(position, length);
  const Dim period = max(2 * (length - 1), 1);
  return min(mod(position, period), period - mod(position, period));
}

Values pad(Builder& builder, Call& call) {
  ValueId x = call.operand(0);
  const std::string_view mode = call.choice("mode", {"constant", "reflect", "edge", "wrap"});
  const std::vector<Dim> pads = call.known_dims(1, "pads");
  const ValueId fill =
      call.optional_operand(2) ? builder.reshape(call.operand(2), {}) : builder.scalar(builder.dtype(x), 0);
  const std::vector<int> axes = call.optional_operand(3) ? resolve_axes(call.known_integers(3, "axes"), builder.rank(x))
                                                         : axes_from(0, builder.rank(x));
  require_length(pads.size(), 2 * axes.size(), "pads");
  for (size_t i = 0; i < axes.size(); ++i) {
    const int axis = axes[i];
    const Dim before = max(pads[i], 0);
    const Dim after = max(pads[axes.size() + i], 0);
    // Negative pads crop.
    const Dim first = before - pads[i];
    const Dim kept = extent(builder, x, axis) - first - (after - pads[axes.size() + i]);
    const bool repeats = mode != "constant" && before + after != 0;
    builder.require_at_most(repeats ? 1 : 0, kept, "pads by " + to_string(pads));
    x = builder.slice(x, axis, first, kept);
    x = repeats ? remap_axis(builder, x, axis, before + kept + after,
                             [&](Dim position) { return pad_source(mode, position - before, kept); })
                : pad_axis(builder, x, axis, before, after, fill);
  }
  return {x};
}

Values triangle(Builder& builder, Call& call) {
  const ValueId x = call.operand(0);
  const Shape matrix{extent(builder, x, -2), extent(builder, x, -1)};
  const Index position = identity_index(matrix);
  const ValueId diagonal = builder.iota(DType::kI64, matrix, position[1] - position[0]);
  const ValueId k = call.optional_operand(1) ? builder.reshape(call.operand(1), {}) : builder.scalar(DType::kI64, 0);
  const ValueId kept =
      builder.apply(Function::kLessEqual, call.flag("upper", true) ? Values{k, diagonal} : Values{diagonal, k});
  return {builder.apply(Function::kSelect, {kept, x, builder.scalar(builder.dtype(x), 0)})};
}

constexpr Operator kOperators[] = {
    {"Concat", 4, concat},   {"Expand", 8, expand},       {"Flatten", 1, flatten}, {"Pad", 11, pad},
    {"Reshape", 5, reshape}, {"Slice", 1, slice},         {"Split", 2, split},     {"Squeeze", 1, squeeze},
    {"Tile", 6, tile},       {"Transpose", 1, transpose}, {"Trilu", 14, triangle}, {"Unsqueeze", 1, unsqueeze},
};

}  // namespace

std::span<const Operator> layout_operators() { return kOperators; }

}  // namespace braze::onnx
