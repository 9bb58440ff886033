#include "braze/frontends/windows.h"

#include <cmath>

namespace braze {
namespace {

using enum Function;

Dim window_count(Builder& builder, Dim length, const WindowAxis& axis) {
  const auto is_size = [](int64_t value) { return value >= 1 && value <= kMaxExtent; };
  if (!is_size(axis.stride) || !is_size(axis.dilation) || provably_lt(axis.size, 1)) {
    fail("its window has the size {}, the stride {} and the dilation {}, which must each be at least 1", axis.size,
         axis.stride, axis.dilation);
  }
  if (provably_lt(min(axis.before, axis.after), 0))
    fail("its padding is {} and {}, and can't be negative", axis.before, axis.after);
  const Dim room = length + axis.before + axis.after - axis.span() + (axis.rounds_up ? axis.stride - 1 : 0);
  builder.require_at_most(
      0, room, fmt::format("slides a window of {} along {} elements and their padding", axis.span(), length));
  const Dim count = floor_div(room, axis.stride) + 1;
  return axis.rounds_up ? min(count, ceil_div(length + axis.before, axis.stride)) : count;
}

// [N, windows along each axis, places in a window along each, C]. With the channels last, the result of one
// convolution lies as the next one reads it.
ValueId windows_of(Builder& builder, ValueId x, Window window, ValueId fill) {
  const int axes = static_cast<int>(window.size());
  if (builder.rank(x) != axes + 2) {
    fail("its input is {}, and a window of {} axes needs {}", to_string(builder.type(x)), axes, axes + 2);
  }
  x = channels_last(builder, x);
  Shape shape{extent(builder, x, 0)};
  for (int i = 0; i < axes; ++i) {
    const WindowAxis& axis = window[i];
    const Dim length = extent(builder, x, i + 1);
    shape.push_back(window_count(builder, length, axis));
    const Dim needed = (shape.back() - 1) * axis.stride + axis.span() - length - axis.before;
    const Dim after = axis.rounds_up ? max(axis.after, needed) : axis.after;
    if (axis.before != 0 || after != 0) x = pad_axis(builder, x, i + 1, axis.before, after, fill);
  }
  for (const WindowAxis& axis : window) shape.push_back(axis.size);
  shape.push_back(extent(builder, x, -1));
  const Index at = identity_index(shape);
  Index map{at.front()};
  for (int i = 0; i < axes; ++i) map.push_back(at[1 + i] * window[i].stride + at[1 + axes + i] * window[i].dilation);
  map.push_back(at.back());
  return builder.view(x, std::move(shape), std::move(map));
}

ValueId over_windows(Builder& builder, Reduction reduction, ValueId windows, bool keep_axes = false) {
  const int rank = builder.rank(windows);
  return builder.reduce(reduction, windows, axes_from(rank / 2, rank - 1), keep_axes);
}

ValueId lowest_of(Builder& builder, DType dtype) {
  if (is_float(dtype)) return builder.scalar(dtype, -HUGE_VAL);
  return builder.scalar(dtype, is_unsigned(dtype) ? 0 : -std::ldexp(1, static_cast<int>(8 * size_of(dtype)) - 1));
}

// [rows, places, C] by [channels, places, C / groups]
ValueId grouped_product(Builder& builder, ValueId rows, ValueId filters, int64_t groups) {
  const Dim count = extent(builder, rows, 0);
  const Dim places = extent(builder, rows, 1);
  const Dim channels = extent(builder, filters, 0);
  const Dim inputs = extent(builder, filters, 2);
  const Dim outputs = floor_div(channels, groups);
  if (groups == 1) {
    const ValueId right = builder.move_axis(builder.reshape(filters, {channels, places * inputs}), 0, 1);
    return builder.matmul(builder.reshape(rows, {count, places * inputs}), right);
  }
  if (inputs == 1) {  // depthwise: too thin for a matmul
    const ValueId spread =
        remap_axis(builder, rows, 2, channels, [&](Dim channel) { return floor_div(channel, outputs); });
    const ValueId gains = builder.move_axis(builder.reshape(filters, {channels, places}), 0, 1);
    return builder.reduce(Reduction::kSum, builder.apply(kMul, {widened(builder, spread), gains}), std::array{1},
                          false);
  }
  const ValueId left = builder.move_axis(builder.reshape(rows, {count, places, groups, inputs}), 2, 0);
  const ValueId right = builder.move_axis(builder.reshape(filters, {groups, outputs, places * inputs}), 1, 2);
  const ValueId products = builder.matmul(builder.reshape(left, {groups, count, places * inputs}), right);
  return builder.reshape(builder.move_axis(products, 0, 1), {count, channels});
}

}  // namespace

ValueId convolve(Builder& builder, ValueId x, ValueId weight, std::optional<ValueId> bias, Window window,
                 int64_t groups) {
  const DType dtype = builder.dtype(x);
  const std::string both = fmt::format("convolves {} with {} in {} groups", to_string(builder.type(x)),
                                       to_string(builder.type(weight)), groups);
  if (groups < 1 || groups > kMaxExtent || builder.dtype(weight) != dtype) fail("it {}, which don't go together", both);
  const ValueId windows = windows_of(builder, x, window, builder.scalar(dtype, 0));
  const Shape filter = builder.shape(weight);
  builder.require_equal(extent(builder, x, 1), filter[1] * groups, both);
  builder.require_equal(mod(filter[0], groups), 0, both);

  const Shape outer(builder.shape(windows).begin(), builder.shape(windows).begin() + std::ssize(window) + 1);
  const Dim places = product(std::span(filter).subspan(2));
  const ValueId rows = builder.reshape(windows, {product(outer), places, extent(builder, x, 1)});
  const ValueId filters = builder.move_axis(builder.reshape(weight, {filter[0], filter[1], places}), 1, 2);
  ValueId y = grouped_product(builder, rows, filters, groups);
  if (bias) y = builder.apply(kAdd, {y, builder.reshape(*bias, {filter[0]})});
  if (is_float(dtype)) y = stored_as(builder, y, dtype);
  return channels_first(builder, builder.reshape(y, joined(outer, Shape{filter[0]})));
}

Maxima max_pool(Builder& builder, ValueId x, ValueId labels, Window window) {
  const ValueId no_label = builder.scalar(DType::kI64, 0x1p62);
  const ValueId windows = windows_of(builder, x, window, lowest_of(builder, builder.dtype(x)));
  const ValueId maxima = over_windows(builder, Reduction::kMax, windows, true);
  const ValueId places = windows_of(builder, labels, window, no_label);
  ValueId candidates = builder.apply(kSelect, {builder.apply(kEqual, {windows, maxima}), places, no_label});
  // A NaN's label is mirrored below 0, so that the last one wins.
  const auto mirrored = [&](ValueId label) { return builder.apply(kSub, {builder.scalar(DType::kI64, -1), label}); };
  if (is_float(builder.dtype(x))) {
    candidates = builder.apply(kSelect, {builder.apply(kIsNan, {windows}), mirrored(places), candidates});
  }
  const ValueId least = over_windows(builder, Reduction::kMin, candidates);
  const ValueId chosen = builder.apply(kMax, {least, mirrored(least)});
  return {channels_first(builder, builder.reshape(maxima, builder.shape(chosen))), channels_first(builder, chosen)};
}

ValueId sum_pool(Builder& builder, ValueId x, Window window) {
  const ValueId windows = windows_of(builder, x, window, builder.scalar(builder.dtype(x), 0));
  return channels_first(builder, over_windows(builder, Reduction::kSum, widened(builder, windows)));
}

ValueId average_pool(Builder& builder, ValueId x, Window window, bool counts_padding) {
  const ValueId sums = sum_pool(builder, x, window);
  std::vector<WindowAxis> counted(window.begin(), window.end());
  Shape shape{1, 1};
  for (WindowAxis& axis : counted) {
    const Dim length = extent(builder, x, static_cast<int>(shape.size()));
    shape.push_back(counts_padding ? length + std::exchange(axis.before, 0) + std::exchange(axis.after, 0) : length);
  }
  ValueId counts = sum_pool(builder, builder.broadcast(builder.scalar(DType::kI32, 1), shape), counted);
  for (int axis = 2; axis < builder.rank(x); ++axis)
    counts = builder.slice(counts, axis, 0, extent(builder, sums, axis));
  const ValueId means = builder.apply(kDiv, {sums, builder.cast(counts, builder.dtype(sums))});
  return is_float(builder.dtype(x)) ? stored_as(builder, means, builder.dtype(x)) : means;
}

}  // namespace braze
