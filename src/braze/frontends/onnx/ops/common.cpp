#include "braze/frontends/onnx/ops/common.h"

#include <algorithm>

#include "braze/support/text.h"

namespace braze::onnx {

int resolve_axis(int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) fail("axis {} is out of range for rank {}", axis, rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

std::vector<int> resolve_axes(std::span<const int64_t> axes, int rank) {
  std::vector<int> resolved;
  for (const int64_t axis : axes) {
    resolved.push_back(resolve_axis(axis, rank));
    if (std::ranges::count(resolved, resolved.back()) > 1) fail("an axis is repeated in [{}]", join(axes));
  }
  return resolved;
}

Dim extent(const Builder& builder, ValueId x, int axis) {
  return builder.shape(x)[resolve_axis(axis, builder.rank(x))];
}

Shape with_extent(Shape shape, int axis, Dim extent) {
  shape[axis] = extent;
  return shape;
}

void require_rank(const Builder& builder, ValueId x, int rank, std::string_view role) {
  if (builder.rank(x) != rank) fail("its {} must have rank {}, but is {}", role, rank, to_string(builder.type(x)));
}

Dim if_nothing_is_empty(Dim dim) {
  return substitute(dim, [](const Atom& atom) -> std::optional<Dim> {
    if (atom.kind != AtomKind::kSymbol || atom.bounds.min > 0) return std::nullopt;
    return SymbolInfo{atom.name, {1, atom.bounds.max}}.dim();
  });
}

ValueId look_up(Builder& builder, ValueId table, ValueId ids) {
  return builder.take(table, ids, 0, NegativeIndex::kError);
}

ValueId checked_counts(Builder& builder, ValueId counts, Dim most) {
  return look_up(builder, builder.iota(DType::kI64, {most + 1}, Dim::index(0, most + 1)), counts);
}

ValueId widened(Builder& builder, ValueId x) { return builder.cast(x, compute_type(builder.dtype(x))); }

ValueId apply_scalar(Builder& builder, Function function, ValueId x, double number) {
  return builder.apply(function, {x, scalar_for(builder, x, number)});
}

ValueId remap_axis(Builder& builder, ValueId x, int axis, Dim new_extent, const std::function<Dim(Dim)>& source) {
  const Shape shape = with_extent(builder.shape(x), axis, new_extent);
  Index map = identity_index(shape);
  map[axis] = source(map[axis]);
  return builder.view(x, shape, map);
}

ValueId pad_axis(Builder& builder, ValueId x, int axis, Dim before, Dim after, ValueId fill) {
  const auto margin = [&](Dim width) { return builder.broadcast(fill, with_extent(builder.shape(x), axis, width)); };
  return builder.concat(Values{margin(before), x, margin(after)}, axis);
}

}  // namespace braze::onnx
