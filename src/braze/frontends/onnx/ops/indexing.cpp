// Operators that read positions from a tensor.
#include "braze/frontends/onnx/ops/common.h"

namespace braze::onnx {
namespace {

Values gather(Builder& builder, Call& call) {
  const ValueId data = call.operand(0);
  return {builder.take(data, call.operand(1), resolve_axis(call.integer("axis", 0), builder.rank(data)))};
}

Values gather_elements(Builder& builder, Call& call) {
  const ValueId data = call.operand(0);
  const ValueId indices = call.operand(1);
  const int axis = resolve_axis(call.integer("axis", 0), builder.rank(data));
  require_rank(builder, indices, builder.rank(data), "indices");
  const Shape& shape = builder.shape(indices);
  const std::string what = fmt::format("indexes {} by {}", to_string(builder.shape(data)), to_string(shape));
  for (int other = 0; other < builder.rank(data); ++other) {
    if (other != axis) builder.require_at_most(shape[other], extent(builder, data, other), what);
  }
  return {builder.gather(data, shape, identity_index(shape), {axis}, {indices})};
}

// How many axes of `data`, after the shared ones, the last axis of `indices` addresses.
int tuple_length(const Builder& builder, ValueId data, ValueId indices, int shared) {
  const Dim length = extent(builder, indices, -1);
  if (!length.is_constant()) unsupported("the last axis of its indices must be constant. Pin '{}' with --dim.", length);
  if (length.value() < 1 || length.value() > builder.rank(data) - shared) {
    fail("it can't index {} by {}", to_string(builder.shape(data)), to_string(builder.shape(indices)));
  }
  return static_cast<int>(length.value());
}

// The slices of `data` at the tuples in the last axis of `indices`. Both have the same first `shared` axes.
ValueId gather_tuples(Builder& builder, ValueId data, ValueId indices, int shared) {
  const int length = tuple_length(builder, data, indices, shared);
  const std::span data_shape(builder.shape(data));
  const auto outer = std::span(builder.shape(indices)).first(builder.rank(indices) - 1);
  const std::string what = fmt::format("indexes {} by {}", to_string(data_shape), to_string(builder.shape(indices)));
  for (int axis = 0; axis < shared; ++axis) builder.require_equal(outer[axis], data_shape[axis], what);

  const Shape shape = joined(outer, data_shape.subspan(shared + length));
  const Index index = identity_index(shape);
  const std::span position(index);
  Values components;
  for (int i = 0; i < length; ++i) {
    components.push_back(builder.view(indices, shape, joined(position.first(outer.size()), Index{i})));
  }
  const Index map = joined(joined(position.first(shared), Index(length, 0)), position.subspan(outer.size()));
  return builder.gather(data, shape, map, axes_from(shared, shared + length), components);
}

Values gather_nd(Builder& builder, Call& call) {
  const ValueId indices = call.operand(1);
  const int64_t shared = call.integer("batch_dims", 0);
  if (shared < 0 || shared >= builder.rank(indices)) {
    fail("its batch_dims is {}, but its indices are {}", shared, to_string(builder.shape(indices)));
  }
  return {gather_tuples(builder, call.operand(0), indices, static_cast<int>(shared))};
}

Values scatter_nd(Builder& builder, Call& call) {
  call.choice("reduction", {"none"});
  const ValueId data = call.operand(0);
  const ValueId indices = call.operand(1);
  const int length = tuple_length(builder, data, indices, 0);
  const Shape& shape = builder.shape(data);
  const Shape addressed(shape.begin(), shape.begin() + length);
  const auto row = std::span(shape).subspan(length);

  // Looking each tuple up in a table of row numbers checks every component against its own axis.
  const ValueId numbers = builder.iota(DType::kI64, addressed, linearize(identity_index(addressed), addressed));
  const ValueId rows = gather_tuples(builder, numbers, indices, 0);
  const Dim count = product(builder.shape(rows));
  const ValueId updates = builder.broadcast(call.operand(2), joined(builder.shape(rows), row));
  const ValueId result =
      builder.scatter(builder.reshape(data, joined(Shape{product(addressed)}, row)), builder.reshape(rows, {count}),
                      builder.reshape(updates, joined(Shape{count}, row)));
  return {builder.reshape(result, shape)};
}

constexpr Operator kOperators[] = {
    {"Gather", 1, gather},
    {"GatherElements", 11, gather_elements},
    {"GatherND", 11, gather_nd},
    {"ScatterND", 11, scatter_nd},
};

}  // namespace

std::span<const Operator> indexing_operators() { return kOperators; }

}  // namespace braze::onnx
