#include "braze/graph/builder.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "braze/graph/closed_form.h"
#include "braze/graph/evaluate.h"
#include "braze/shape/intricacy.h"
#include "braze/support/limits.h"
#include "braze/support/text.h"

namespace braze {
namespace {

void check_axis(int axis, const TensorType& type) {
  if (axis < 0 || axis >= type.rank()) fail("axis {} doesn't exist in {}", axis, to_string(type));
}

// By the least that each extent can be. The runtime checks the sizes that a run brings.
void check_size(const Shape& shape) {
  Extents least;
  for (const Dim& dim : shape) least.push_back(dim.constant().value_or(std::max<int64_t>(dim.bounds().min, 1)));
  limits::check_extents(least);
}

// Of two extents that a check makes equal, the one that later shapes are best built on.
Dim simpler(Dim a, Dim b) {
  if (a.is_constant() != b.is_constant()) return a.is_constant() ? a : b;
  return b.str().size() < a.str().size() ? b : a;
}

}  // namespace

ValueId Builder::append(Node node) {
  check_size(node.type.shape);
  if (node.origins != origins_) node.origins = merge_origins(node.origins, origins_);
  graph_.nodes.push_back(std::move(node));
  return graph_.size() - 1;
}

ValueId Builder::add(Op op, std::vector<ValueId> operands, TensorType type) {
  return append({.op = std::move(op), .operands = std::move(operands), .type = std::move(type)});
}

void Builder::mark(ValueId value, Idiom idiom) { graph_.nodes[base_of(graph_, value)].idiom = idiom; }

ValueId Builder::input(std::string name, TensorType type, std::vector<std::string> axis_names) {
  check_size(type.shape);
  axis_names.resize(type.shape.size());
  graph_.nodes.push_back({.op = InputOp{static_cast<int>(graph_.inputs.size())}, .type = std::move(type)});
  graph_.inputs.push_back({std::move(name), graph_.size() - 1, std::move(axis_names)});
  return graph_.size() - 1;
}

void Builder::output(std::string name, ValueId value) { graph_.outputs.push_back({std::move(name), value}); }

ValueId Builder::constant(ConstantPtr data) {
  limits::check_extents(data->extents());
  TensorType type{data->dtype(), to_shape(data->extents())};
  graph_.nodes.push_back({.op = ConstantOp{std::move(data)}, .type = std::move(type)});
  return graph_.size() - 1;
}

ValueId Builder::constant(Tensor tensor) { return constant(Constant::from_tensor(std::move(tensor))); }

ValueId Builder::scalar(DType dtype, double value) { return constant(Tensor::from_doubles(dtype, {}, {&value, 1})); }

ValueId Builder::iota(DType dtype, Shape shape, Dim value) {
  if (is_float(dtype)) return cast(iota(DType::kI64, std::move(shape), value), dtype);
  return add(IotaOp{value}, {}, {dtype, std::move(shape)});
}

ValueId Builder::dims(std::span<const Dim> values) {
  if (const auto numbers = static_extents(values)) {
    return constant(Tensor::from_integers(DType::kI64, {std::ssize(values)}, *numbers));
  }
  std::vector<ValueId> parts;
  for (const Dim& value : values) parts.push_back(iota(DType::kI64, {1}, value));
  return concat(parts, 0);
}

ValueId Builder::apply(Function function, std::vector<ValueId> operands) {
  std::vector<DType> types;
  Shape common;
  for (const ValueId operand : operands) {
    types.push_back(dtype(operand));
    common = broadcast_shapes(common, shape(operand));
  }
  const DType result = result_type(function, types);
  for (ValueId& operand : operands) {
    const ValueId spread = broadcast(operand, common);
    // Layers share the broadcasts of a mask or a scale, which would charge each with all the others.
    if (spread > operand && graph_[spread].is<ViewOp>()) graph_.nodes[spread].origins = graph_[operand].origins;
    operand = spread;
  }
  return add(ElementwiseOp{function}, std::move(operands), {result, std::move(common)});
}

ValueId Builder::cast(ValueId value, DType to) {
  return dtype(value) == to ? value : add(ElementwiseOp{Function::kCast}, {value}, {to, shape(value)});
}

ValueId Builder::view(ValueId value, Shape to, Index map) {
  Origins origins;
  Element source{value, std::move(map)};
  const auto view_of_copy = [&] {
    const ValueId copy = add(ElementwiseOp{Function::kCast}, {source.value}, type(source.value));
    return append({ViewOp{std::move(source.index)}, {copy}, {dtype(copy), std::move(to)}, std::move(origins)});
  };
  while (true) {
    const Node& node = graph_[source.value];
    std::optional<Element> inner;
    if (const auto* earlier = node.as<ViewOp>()) inner = Element{node.operands[0], compose(earlier->map, source.index)};
    if (node.is<ConcatOp>()) inner = concat_part(graph_, node, source.index);
    if (!inner) break;
    if (node.is<ViewOp>() && is_intricate(inner->index)) return view_of_copy();
    origins = merge_origins(origins, node.origins);
    source = std::move(*inner);
  }
  if (to == shape(source.value) && source.index == identity_index(to)) return source.value;
  const TensorType result{dtype(source.value), to};
  if (const auto* range = graph_[source.value].as<IotaOp>()) {
    const Dim formula = substitute_indices(range->value, source.index);
    return is_intricate(formula) ? view_of_copy() : add(IotaOp{formula}, {}, result);
  }
  return append({ViewOp{std::move(source.index)}, {source.value}, result, std::move(origins)});
}

ValueId Builder::reshape(ValueId value, Shape to) {
  check_size(to);
  const Shape& from = shape(value);
  if (product(from) != product(to)) {
    require_equal(product(from), product(to), fmt::format("reshapes {} to {}", to_string(from), to_string(to)));
  }
  Index map = delinearize(linearize(identity_index(to), to), from);
  return view(value, std::move(to), std::move(map));
}

ValueId Builder::transpose(ValueId value, std::span<const int> permutation) {
  std::vector<int> axes(shape(value).size());
  std::iota(axes.begin(), axes.end(), 0);
  if (!std::ranges::is_permutation(permutation, axes)) {
    fail("[{}] is not a permutation of the axes of {}", join(permutation), to_string(type(value)));
  }
  Shape to;
  Index map(axes.size());
  for (const int axis : permutation) {
    map[axis] = Dim::index(static_cast<int>(to.size()), shape(value)[axis]);
    to.push_back(shape(value)[axis]);
  }
  return view(value, std::move(to), std::move(map));
}

ValueId Builder::move_axis(ValueId value, int from, int to) {
  check_axis(from, type(value));
  check_axis(to, type(value));
  std::vector<int> permutation;
  for (int axis = 0; axis < rank(value); ++axis) {
    if (axis != from) permutation.push_back(axis);
  }
  permutation.insert(permutation.begin() + to, from);
  return transpose(value, permutation);
}

ValueId Builder::broadcast(ValueId value, const Shape& to) {
  const Shape& from = shape(value);
  if (from == to) return value;
  if (from.size() > to.size()) fail("can't broadcast {} to {}, which has fewer axes", to_string(from), to_string(to));
  Index map;
  for (size_t axis = 0; axis < from.size(); ++axis) {
    const size_t target = axis + to.size() - from.size();
    if (from[axis] != 1 && from[axis] != to[target]) {
      require_equal(from[axis], to[target], fmt::format("broadcasts {} to {}", to_string(from), to_string(to)));
    }
    map.push_back(from[axis] == 1 ? 0 : Dim::index(static_cast<int>(target), to[target]));
  }
  return view(value, to, std::move(map));
}

ValueId Builder::slice(ValueId value, int axis, Dim start, Dim count, int64_t step) {
  check_axis(axis, type(value));
  Shape to = shape(value);
  to[axis] = count;
  Index map = identity_index(to);
  map[axis] = start + map[axis] * step;
  return view(value, std::move(to), std::move(map));
}

ValueId Builder::reduce(Reduction reduction, ValueId value, std::span<const int> axes, bool keep_axes) {
  for (const int axis : axes) check_axis(axis, type(value));
  if (axes.empty()) return value;
  // An index on an empty axis simplifies to 0, so its load would leave the loop that never runs.
  if (product(shape(value)) == 0) value = broadcast(scalar(dtype(value), 0), Shape(shape(value)));
  std::vector<int> order;
  Shape rows;
  Shape kept = shape(value);
  for (int axis = 0; axis < rank(value); ++axis) {
    if (std::ranges::count(axes, axis) > 0) continue;
    order.push_back(axis);
    rows.push_back(kept[axis]);
  }
  Dim width = 1;
  for (int axis = 0; axis < rank(value); ++axis) {
    if (std::ranges::count(axes, axis) == 0) continue;
    order.push_back(axis);
    width = width * std::exchange(kept[axis], 1);
  }
  const ValueId operand = reshape(transpose(value, order), joined(rows, {&width, 1}));
  const ValueId result = add(ReduceOp{reduction}, {operand}, {dtype(value), rows});
  return keep_axes ? reshape(result, kept) : result;
}

ValueId Builder::scan(Reduction reduction, ValueId value, int axis) {
  if (product(shape(value)) == 0) return value;
  const int last = rank(value) - 1;
  const ValueId operand = move_axis(value, axis, last);
  return move_axis(add(ScanOp{reduction}, {operand}, type(operand)), last, axis);
}

ValueId Builder::concat(std::span<const ValueId> parts, int axis) {
  // A wider one becomes a tree, so that a part is found in few steps and no kernel needs them all as arguments.
  constexpr size_t kMaxParts = 64;
  if (parts.empty()) fail("concat needs at least one part");
  TensorType result = type(parts[0]);
  check_axis(axis, result);
  std::vector<ValueId> operands;
  Dim total = 0;
  for (const ValueId part : parts) {
    const std::string both = to_string(type(parts[0])) + " and " + to_string(type(part));
    if (dtype(part) != result.dtype || rank(part) != result.rank()) {
      fail("concat needs parts of one type and rank, but got {}", both);
    }
    result.shape[axis] = shape(part)[axis];
    for (int i = 0; i < result.rank(); ++i) require_equal(shape(part)[i], result.shape[i], "concatenates " + both);
    if (result.shape[axis] != 0) operands.push_back(assume_shape(part, result.shape));
    total = total + result.shape[axis];
  }
  if (operands.size() < 2) return operands.empty() ? parts[0] : operands[0];
  if (operands.size() > kMaxParts) {
    std::vector<ValueId> branches;
    for (size_t first = 0; first < operands.size(); first += kMaxParts) {
      branches.push_back(
          concat(std::span(operands).subspan(first, std::min(kMaxParts, operands.size() - first)), axis));
    }
    return concat(branches, axis);
  }
  result.shape[axis] = total;
  return add(ConcatOp{axis}, std::move(operands), std::move(result));
}

ValueId Builder::gather(ValueId data, Shape to, Index map, std::vector<int> axes, std::vector<ValueId> indices,
                        NegativeIndex negative) {
  BRAZE_ASSERT(axes.size() == indices.size());
  GatherOp op{.map = std::move(map), .negative = negative};
  std::vector<ValueId> operands{data};
  for (size_t i = 0; i < axes.size(); ++i) {
    check_axis(axes[i], type(data));
    if (!is_integer(dtype(indices[i]))) fail("indices must be integers, but got {}", to_string(type(indices[i])));
    const ValueId index = broadcast(indices[i], to);
    const std::optional<Dim> position = known_position(index, shape(data)[axes[i]], negative);
    op.map[axes[i]] = position.value_or(0);
    if (position) continue;
    op.axes.push_back(axes[i]);
    operands.push_back(index);
  }
  if (op.axes.empty()) return view(data, std::move(to), std::move(op.map));
  return add(std::move(op), std::move(operands), {dtype(data), std::move(to)});
}

std::optional<Dim> Builder::known_position(ValueId indices, Dim extent, NegativeIndex negative) {
  std::optional<Dim> position = closed_form(graph_, {indices, identity_index(shape(indices))});
  if (!position || product(shape(indices)) == 0) return std::nullopt;
  const std::string what = fmt::format("indexes an axis of {} elements", extent);
  if (negative == NegativeIndex::kFromEnd && !position->has_index() && provably_lt(*position, 0)) {
    require_at_most(-*position, extent, what);
    return *position + extent;
  }
  if (!provably_le(0, *position)) return std::nullopt;
  if (provably_lt(*position, extent)) return position;
  // Only for strides is the highest position one that is really reached, so that a check on it refuses no good shape.
  const std::optional<Dim> highest = highest_over_indices(*position);
  if (!highest || !as_affine(*position, rank(indices))) return std::nullopt;
  require_at_most(*highest + 1, extent, what);
  return position;
}

ValueId Builder::take(ValueId data, ValueId indices, int axis, NegativeIndex negative) {
  check_axis(axis, type(data));
  Shape to = shape(data);
  to.insert(to.erase(to.begin() + axis), shape(indices).begin(), shape(indices).end());
  Index map = identity_index(to);
  const auto first = map.begin() + axis;
  const ValueId spread = view(indices, to, Index(first, first + rank(indices)));
  map.insert(map.erase(first, first + rank(indices)), 0);
  return gather(data, std::move(to), std::move(map), {axis}, {spread}, negative);
}

ValueId Builder::scatter(ValueId data, ValueId indices, ValueId updates, NegativeIndex negative) {
  if (rank(data) == 0 || rank(indices) != 1 || !is_integer(dtype(indices)) || dtype(updates) != dtype(data)) {
    fail("scatter needs data, a vector of integers and updates of the data's type, but got {}, {} and {}",
         to_string(type(data)), to_string(type(indices)), to_string(type(updates)));
  }
  Shape rows = shape(data);
  rows[0] = shape(indices)[0];
  return add(ScatterOp{negative}, {data, indices, broadcast(updates, rows)}, type(data));
}

ValueId Builder::matmul(ValueId left, ValueId right) {
  const std::string both = to_string(type(left)) + " by " + to_string(type(right));
  if (rank(left) == 0 || rank(right) == 0 || dtype(left) != dtype(right) || dtype(left) == DType::kBool) {
    fail("matmul needs numbers of one type with at least one axis each, but got {}", both);
  }
  if (rank(right) == 1) {
    const ValueId column = matmul(left, reshape(right, {shape(right)[0], 1}));
    return reshape(column, {shape(column).begin(), shape(column).end() - 1});
  }
  const std::span<const Dim> a = shape(left);
  const std::span<const Dim> b = shape(right);
  require_equal(a.back(), b[b.size() - 2], "multiplies " + both);
  const Dim k = simpler(a.back(), b[b.size() - 2]);
  const Dim n = b.back();
  if (b.size() == 2) {
    const Shape rows(a.begin(), a.end() - 1);
    const ValueId matrix = reshape(assume_shape(left, joined(rows, {&k, 1})), {product(rows), k});
    const ValueId result = add(MatMulOp{}, {matrix, assume_shape(right, {k, n})}, {dtype(left), {product(rows), n}});
    return reshape(result, joined(rows, {&n, 1}));
  }
  if (a.size() == 1) {
    return reshape(matmul(reshape(left, {1, a[0]}), right), joined(b.first(b.size() - 2), {&n, 1}));
  }
  const Dim m = a[a.size() - 2];
  const Shape batch = broadcast_shapes({a.begin(), a.end() - 2}, {b.begin(), b.end() - 2});
  const auto batched = [&](Dim rows, Dim columns) { return joined(batch, Shape{rows, columns}); };
  return add(MatMulOp{}, {broadcast(left, batched(m, k)), broadcast(right, batched(k, n))},
             {dtype(left), batched(m, n)});
}

ValueId Builder::grouped_matmul(ValueId left, ValueId right, ValueId ends) {
  const int64_t groups = shape(ends)[0].value();
  return add(MatMulOp{groups}, {left, right, ends}, {dtype(left), {shape(left)[0], shape(right)[1].value() / groups}});
}

ValueId Builder::dequantize(const WeightFormat& format, DType to, std::vector<ValueId> operands) {
  TensorType result{to, shape(operands[0])};
  return add(DequantizeOp{format}, std::move(operands), std::move(result));
}

ValueId Builder::assume_shape(ValueId value, const Shape& to) { return view(value, to, identity_index(to)); }

void Builder::require(ShapeCheck::Relation relation, Dim left, Dim right, std::string_view what) {
  const bool equal = relation == ShapeCheck::Relation::kEqual;
  if (provably_le(left, right) && (!equal || provably_le(right, left))) return;
  if (provably_lt(right, left) || (equal && provably_lt(left, right))) {
    fail("it {}, which needs {} to {} {}", what, left, equal ? "equal" : "be at most", right);
  }
  // A repeated check is harmless, and searching them all would be quadratic.
  constexpr size_t kRecentChecks = 256;
  for (const ShapeCheck& known : std::span(graph_.checks).last(std::min(kRecentChecks, graph_.checks.size()))) {
    const bool same = known.left == left && known.right == right;
    if (known.relation == relation && (same || (equal && known.left == right && known.right == left))) return;
  }
  graph_.checks.push_back({relation, left, right, fmt::format("{} {}", graph_.describe(origins_), what)});
}

void Builder::require_equal(Dim left, Dim right, std::string_view what) {
  require(ShapeCheck::Relation::kEqual, left, right, what);
}

void Builder::require_at_most(Dim left, Dim right, std::string_view what) {
  require(ShapeCheck::Relation::kAtMost, left, right, what);
}

Shape Builder::broadcast_shapes(const Shape& left, const Shape& right) {
  Shape result = left.size() >= right.size() ? left : right;
  for (size_t back = 1; back <= std::min(left.size(), right.size()); ++back) {
    const Dim a = left[left.size() - back];
    const Dim b = right[right.size() - back];
    Dim& extent = result[result.size() - back];
    extent = a == 1 ? b : a;
    if (a == 1 || b == 1 || a == b) continue;
    require_equal(a, b, fmt::format("broadcasts {} with {}", to_string(left), to_string(right)));
    extent = simpler(a, b);
  }
  return result;
}

std::optional<std::vector<Dim>> Builder::known_integers(ValueId value) const {
  constexpr int64_t kMaxElements = 1 << 16;
  const std::optional<Extents> extents = static_extents(shape(value));
  if (!extents || element_count(*extents) > kMaxElements) return std::nullopt;
  std::vector<Dim> elements;
  for (int64_t i = 0; i < element_count(*extents); ++i) {
    const std::optional<Dim> element = closed_form(graph_, {value, delinearize(i, shape(value))});
    if (!element) return std::nullopt;
    elements.push_back(*element);
  }
  return elements;
}

std::optional<Tensor> Builder::known_tensor(ValueId value) const {
  if (std::optional<Tensor> tensor = evaluate_constant(graph_, value)) return tensor;
  const auto elements = known_integers(value);
  const auto numbers = elements ? static_extents(*elements) : std::nullopt;
  if (!numbers) return std::nullopt;
  return Tensor::from_integers(dtype(value), evaluate(shape(value), {}), *numbers);
}

}  // namespace braze
