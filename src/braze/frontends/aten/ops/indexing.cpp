// Operators that read positions from a tensor. Only those behind Python's [] count a negative one from the end.
#include <algorithm>

#include "braze/frontends/aten/operators.h"

namespace braze::aten {
namespace {

constexpr NegativeIndex kNotNegative = NegativeIndex::kError;

ValueId with_an_axis(Builder& builder, ValueId x) { return builder.rank(x) == 0 ? builder.reshape(x, {1}) : x; }

Values embedding(Builder& builder, Call& call) {
  return {builder.take(call.tensor("weight"), call.tensor("indices"), 0, kNotNegative)};
}

Values index_select(Builder& builder, Call& call) {
  const ValueId x = with_an_axis(builder, call.tensor("self"));
  return {builder.reshape(builder.take(x, call.tensor("index"), call.axis("dim", x), kNotNegative), call.shape())};
}

ValueId gather_along(Builder& builder, Call& call, ValueId data) {
  data = with_an_axis(builder, data);
  const ValueId indices = with_an_axis(builder, call.tensor("index"));
  const Shape& shape = builder.shape(indices);
  if (product(shape) == 0) return builder.broadcast(builder.scalar(builder.dtype(data), 0), shape);
  return builder.gather(data, shape, identity_index(shape), {call.axis("dim", data)}, {indices}, kNotNegative);
}

Values gather(Builder& builder, Call& call) {
  return {builder.reshape(gather_along(builder, call, call.tensor("self")), call.shape())};
}

// NumPy's advanced indexing. The indices' common shape replaces their axes if those are adjacent, and else comes first.
ValueId gather_by_indices(Builder& builder, Call& call, ValueId data) {
  std::vector<int> axes;
  Values indices;
  Shape common;
  for (int axis = 0; const std::optional<ValueId>& index : call.tensors("indices")) {
    if (index) {
      if (builder.dtype(*index) != DType::kI64 && builder.dtype(*index) != DType::kI32) {
        unsupported("how many elements a mask picks depends on data. Use torch.where or masked_fill.");
      }
      axes.push_back(axis);
      indices.push_back(*index);
      common = builder.broadcast_shapes(common, builder.shape(*index));
    }
    ++axis;
  }
  const int first = axes.back() - axes.front() + 1 == std::ssize(axes) ? axes.front() : 0;
  Shape shape;
  for (int axis = 0; axis < builder.rank(data); ++axis) {
    if (std::ranges::count(axes, axis) == 0) shape.push_back(extent(builder, data, axis));
  }
  shape.insert(shape.begin() + first, common.begin(), common.end());

  Index map = identity_index(shape);
  const Index in_common(map.begin() + first, map.begin() + first + std::ssize(common));
  map.erase(map.begin() + first, map.begin() + first + std::ssize(common));
  for (const int axis : axes) map.insert(map.begin() + axis, 0);
  for (ValueId& index : indices) index = builder.view(builder.broadcast(index, common), shape, in_common);
  return builder.gather(data, shape, map, axes, indices);
}

Values index(Builder& builder, Call& call) { return {gather_by_indices(builder, call, call.tensor("self"))}; }

// Each element's offset in the result. Gathering from it gives, and checks, the places that a scatter writes.
ValueId offsets(Builder& builder, const Call& call) {
  return builder.iota(DType::kI64, call.shape(), linearize(identity_index(call.shape()), call.shape()));
}

Values write_at(Builder& builder, Call& call, ValueId places, ValueId updates) {
  const auto flat = [&](ValueId x) { return builder.reshape(x, {product(builder.shape(x))}); };
  if (product(builder.shape(places)) == 0) return {call.tensor("self")};
  const ValueId spread = builder.broadcast(updates, builder.shape(places));
  return {builder.reshape(builder.scatter(flat(call.tensor("self")), flat(places), flat(spread)), call.shape())};
}

Values index_put(Builder& builder, Call& call) {
  if (call.flag("accumulate")) unsupported("adding at indices is not supported. Multiply by a one-hot matrix.");
  const ValueId places = gather_by_indices(builder, call, offsets(builder, call));
  return write_at(builder, call, places, call.as("values", call.dtype()));
}

Values scatter(Builder& builder, Call& call) {
  const ValueId places = gather_along(builder, call, offsets(builder, call));
  if (call.has("value")) return write_at(builder, call, places, call.as("value", call.dtype()));
  if (product(builder.shape(places)) == 0) return {call.tensor("self")};
  const Shape& shape = builder.shape(places);  // the source may be larger
  const ValueId source = builder.view(with_an_axis(builder, call.tensor("src")), shape, identity_index(shape));
  return write_at(builder, call, places, source);
}

constexpr Operator kOperators[] = {
    {"embedding.default", embedding},
    {"gather.default", gather},
    {"index.Tensor", index},
    {"index_put.default", index_put},
    {"index_select.default", index_select},
    {"scatter.src", scatter},
    {"scatter.value", scatter},
};

}  // namespace

std::span<const Operator> indexing_operators() { return kOperators; }

}  // namespace braze::aten
