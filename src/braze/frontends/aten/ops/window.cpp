// Convolutions and pools.
#include "braze/frontends/aten/operators.h"
#include "braze/frontends/windows.h"

namespace braze::aten {
namespace {

// One number stands for every axis.
template <class T>
T at_axis(const std::vector<T>& values, size_t axis, T usual) {
  return values.empty() ? usual : values[values.size() == 1 ? 0 : axis];
}

std::vector<WindowAxis> read_window(Call& call, const Shape& sizes, size_t axes) {
  std::vector<WindowAxis> window;
  for (size_t i = 0; i < axes; ++i) {
    const Dim size = at_axis<Dim>(sizes, i, 1);
    const Dim stride = at_axis(call.sizes("stride"), i, size);
    if (!stride.is_constant()) unsupported("its stride varies with the inputs' shapes. Give dynamic=False.");
    const Dim padding = at_axis<Dim>(call.sizes("padding"), i, 0);
    const int64_t dilation = call.has("dilation") ? at_axis<int64_t>(call.integers("dilation"), i, 1) : 1;
    window.push_back({size, stride.value(), dilation, padding, padding, call.flag("ceil_mode")});
  }
  return window;
}

Values convolution(Builder& builder, Call& call) {
  if (call.flag("transposed")) unsupported("Braze has no transposed convolution.");
  const ValueId weight = call.tensor("weight");
  const Shape sizes(builder.shape(weight).begin() + 2, builder.shape(weight).end());
  const std::optional<ValueId> bias = call.has("bias") ? std::optional(call.tensor("bias")) : std::nullopt;
  return {convolve(builder, call.tensor("input"), weight, bias, read_window(call, sizes, sizes.size()),
                   call.integer("groups"))};
}

ValueId with_batch(Builder& builder, ValueId x, int axes) {
  return builder.rank(x) == axes + 2 ? x : builder.reshape(x, joined(Shape{1}, builder.shape(x)));
}

template <int kAxes>
Values maximum(Builder& builder, Call& call) {
  const ValueId x = with_batch(builder, call.tensor("self"), kAxes);
  const Shape plane(builder.shape(x).begin() + 2, builder.shape(x).end());
  const ValueId places =
      builder.reshape(builder.iota(DType::kI64, {product(plane)}, Dim::index(0, product(plane))), plane);
  const Maxima found = max_pool(builder, x, builder.broadcast(places, builder.shape(x)),
                                read_window(call, call.sizes("kernel_size"), kAxes));
  return {builder.reshape(found.values, call.shape()), builder.reshape(found.labels, call.shape())};
}

template <int kAxes>
Values average(Builder& builder, Call& call) {
  const ValueId x = with_batch(builder, call.tensor("self"), kAxes);
  const std::vector<WindowAxis> window = read_window(call, call.sizes("kernel_size"), kAxes);
  const ValueId means =
      call.has("divisor_override")
          ? apply_scalar(builder, Function::kDiv, sum_pool(builder, x, window), call.real("divisor_override"))
          : average_pool(builder, x, window, call.flag("count_include_pad"));
  return {builder.reshape(means, call.shape())};
}

constexpr Operator kOperators[] = {
    {"avg_pool2d.default", average<2>},
    {"avg_pool3d.default", average<3>},
    {"convolution.default", convolution},
    {"max_pool2d_with_indices.default", maximum<2>},
    {"max_pool3d_with_indices.default", maximum<3>},
};

}  // namespace

std::span<const Operator> window_operators() { return kOperators; }

}  // namespace braze::aten
