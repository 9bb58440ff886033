// Convolutions and pools.
#include "braze/frontends/onnx/ops/common.h"
#include "braze/frontends/windows.h"

namespace braze::onnx {
namespace {

using enum Function;

Integers list_of(Call& call, std::string_view name, size_t count, int64_t usual) {
  Integers values = call.has(name) ? call.integers(name) : Integers(count, usual);
  if (values.size() != count) fail("its {} has {} numbers, and its input calls for {}", name, values.size(), count);
  for (const int64_t value : values) {
    if (value < usual || value > kMaxExtent) fail("its {} has {}, which is out of range", name, value);
  }
  return values;
}

std::vector<WindowAxis> read_window(const Builder& builder, Call& call, std::span<const Dim> sizes, bool rounds_up) {
  const ValueId x = call.operand(0);
  const size_t axes = sizes.size();
  require_rank(builder, x, static_cast<int>(axes) + 2, "input");
  const Integers strides = list_of(call, "strides", axes, 1);
  const Integers dilations = list_of(call, "dilations", axes, 1);
  const Integers pads = list_of(call, "pads", 2 * axes, 0);
  const std::string_view padding = call.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
  if (padding != "NOTSET" && pads != Integers(2 * axes, 0)) fail("it has both pads and the auto_pad {}", padding);
  std::vector<WindowAxis> window;
  for (size_t i = 0; i < axes; ++i) {
    WindowAxis& axis =
        window.emplace_back(WindowAxis{sizes[i], strides[i], dilations[i], pads[i], pads[axes + i], rounds_up});
    if (!padding.starts_with("SAME")) continue;
    const Dim length = builder.shape(x)[i + 2];
    const Dim total = max((ceil_div(length, axis.stride) - 1) * axis.stride + axis.span() - length, 0);
    axis.before = padding == "SAME_UPPER" ? floor_div(total, 2) : ceil_div(total, 2);
    axis.after = total - axis.before;
    axis.rounds_up = false;
  }
  return window;
}

std::vector<WindowAxis> pool_window(const Builder& builder, Call& call) {
  const Integers sizes = list_of(call, "kernel_shape", call.integers("kernel_shape").size(), 1);
  return read_window(builder, call, Shape(sizes.begin(), sizes.end()), call.flag("ceil_mode"));
}

Values conv(Builder& builder, Call& call) {
  const ValueId weight = call.operand(1);
  require_rank(builder, weight, std::max(builder.rank(call.operand(0)), 3), "weight");
  const Shape sizes(builder.shape(weight).begin() + 2, builder.shape(weight).end());
  if (call.has("kernel_shape")) {
    const Integers said = list_of(call, "kernel_shape", sizes.size(), 1);
    for (size_t i = 0; i < sizes.size(); ++i)
      builder.require_equal(sizes[i], said[i], "has a kernel_shape for its weight");
  }
  const std::vector<WindowAxis> window = read_window(builder, call, sizes, false);
  return {convolve(builder, call.operand(0), weight, call.optional_operand(2), window, call.integer("group", 1))};
}

Values maximum(Builder& builder, Call& call) {
  const ValueId x = call.operand(0);
  const std::vector<WindowAxis> window = pool_window(builder, call);
  const Shape shape = builder.shape(x);
  const auto numbered = [&](const Shape& each) {
    return builder.reshape(builder.iota(DType::kI64, {product(each)}, Dim::index(0, product(each))), each);
  };
  Maxima found = max_pool(builder, x, numbered(shape), window);
  if (call.flag("storage_order")) {  // the spatial axes count in reverse
    std::vector<int> order = axes_from(0, builder.rank(x));
    std::reverse(order.begin() + 2, order.end());
    const ValueId labels = builder.transpose(numbered(builder.shape(builder.transpose(x, order))), order);
    found.labels = builder.take(builder.reshape(labels, {product(shape)}), found.labels, 0);
  }
  return {found.values, found.labels};
}

Values average(Builder& builder, Call& call) {
  return {average_pool(builder, call.operand(0), pool_window(builder, call), call.flag("count_include_pad"))};
}

// `sum` adds the powers up.
ValueId lp_norm(Builder& builder, Call& call, const auto& sum) {
  const ValueId x = call.operand(0);
  const auto p = static_cast<double>(call.integer("p", 2));
  if (p < 1 || !is_float(builder.dtype(x))) fail("it needs floats and a p of at least 1");
  const ValueId powers = apply_scalar(builder, kPow, builder.apply(kAbs, {widened(builder, x)}), p);
  return stored_as(builder, apply_scalar(builder, kPow, sum(powers), 1 / p), builder.dtype(x));
}

Values lp_pool(Builder& builder, Call& call) {
  return {lp_norm(builder, call, [&](ValueId x) { return sum_pool(builder, x, pool_window(builder, call)); })};
}

std::vector<int> spatial_axes(const Builder& builder, ValueId x) {
  require_rank(builder, x, std::max(builder.rank(x), 3), "input");
  return axes_from(2, builder.rank(x));
}

Values global_average(Builder& builder, Call& call) {
  return {mean(builder, call.operand(0), spatial_axes(builder, call.operand(0)), true)};
}

Values global_lp_pool(Builder& builder, Call& call) {
  const auto sum = [&](ValueId x) { return builder.reduce(Reduction::kSum, x, spatial_axes(builder, x), true); };
  return {lp_norm(builder, call, sum)};
}

Values global_maximum(Builder& builder, Call& call) {
  return {builder.reduce(Reduction::kMax, call.operand(0), spatial_axes(builder, call.operand(0)), true)};
}

constexpr Operator kOperators[] = {
    {"AveragePool", 7, average},
    {"Conv", 1, conv},
    {"GlobalAveragePool", 1, global_average},
    {"GlobalLpPool", 2, global_lp_pool},
    {"GlobalMaxPool", 1, global_maximum},
    {"LpPool", 2, lp_pool},
    {"MaxPool", 1, maximum},
};

}  // namespace

std::span<const Operator> window_operators() { return kOperators; }

}  // namespace braze::onnx
