#include "braze/fusion/layout.h"

#include <algorithm>
#include <numeric>
#include <set>

namespace braze {
namespace {

Dim offset_in_order(const Index& index, const Shape& shape, const std::vector<int>& order) {
  Dim offset = 0;
  for (const int axis : order) offset = offset * shape[axis] + index[axis];
  return offset;
}

// The order of the axes in which `view` reads its operand straight through. The last axis stays last.
std::optional<std::vector<int>> order_read_by(const Graph& graph, const Node& view) {
  constexpr size_t kMaxRank = 6;
  const Shape& shape = graph[view.operands[0]].type.shape;
  if (shape.size() > kMaxRank || product(shape) != product(view.type.shape)) return std::nullopt;
  const Dim straight = linearize(identity_index(view.type.shape), view.type.shape);
  std::vector<int> order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  do {
    if (offset_in_order(view.as<ViewOp>()->map, shape, order) == straight) return order;
  } while (std::next_permutation(order.begin(), order.end() - 1));
  return std::nullopt;
}

ValueId append_copy(Graph& graph, ValueId value) {
  graph.nodes.push_back({ElementwiseOp{Function::kCast}, {value}, graph[value].type});
  return graph.size() - 1;
}

bool suits_anchor(const LaidOutGraph& laid_out, const Node& anchor, ValueId operand) {
  const std::optional<Matrix> matrix = laid_out.as_matrix(operand);
  if (!matrix || laid_out.graph[base_of(laid_out.graph, operand)].is<IotaOp>()) return false;
  const Shape& shape = laid_out.graph[operand].type.shape;
  const Dim rows = *(shape.end() - 2);
  const bool row_major = matrix->column_stride == 1 && provably_le(shape.back(), matrix->row_stride);
  const bool column_major = matrix->row_stride == 1 && provably_le(rows, matrix->column_stride);
  if (anchor.is<AttentionOp>()) return row_major;
  const ValueId right = base_of(laid_out.graph, anchor.operands[1]);
  if (laid_out.graph[right].is<DequantizeOp>()) return row_major || operand == anchor.operands[1];
  const std::optional<Affine> batches = as_affine(matrix->base, 1);
  return (row_major || column_major) && batches && provably_le(0, batches->strides[0]);
}

// A grouped matmul knows how many ends it has, so those may be the start of a longer vector.
bool is_whole(const LaidOutGraph& laid_out, const Node& reader, ValueId value) {
  const Index index = identity_index(laid_out.graph[value].type.shape);
  const bool is_start =
      reader.is_grouped() && laid_out.offset_of(through_views(laid_out.graph, {value, index})) == index[0];
  return (is_start || laid_out.is_contiguous(value)) && !laid_out.graph[base_of(laid_out.graph, value)].is<IotaOp>();
}

}  // namespace

Shape batched_shape(const Shape& shape) {
  return {product(std::span(shape).first(shape.size() - 2)), *(shape.end() - 2), shape.back()};
}

Index batched_index(const Shape& shape) {
  const Index flat = identity_index(batched_shape(shape));
  Index index = delinearize(flat[0], std::span(shape).first(shape.size() - 2));
  index.insert(index.end(), {flat[1], flat[2]});
  return index;
}

Dim LaidOutGraph::offset_of(const Element& element) const {
  const Shape& shape = graph[element.value].type.shape;
  const auto order = axis_orders.find(element.value);
  return order == axis_orders.end() ? linearize(element.index, shape)
                                    : offset_in_order(element.index, shape, order->second);
}

bool LaidOutGraph::is_contiguous(ValueId value) const {
  const Shape& shape = graph[value].type.shape;
  const Element source = through_views(graph, {value, identity_index(shape)});
  return product(shape) == product(graph[source.value].type.shape) &&
         offset_of(source) == linearize(identity_index(shape), shape);
}

std::optional<Matrix> LaidOutGraph::as_matrix(ValueId value) const {
  const Shape& shape = graph[value].type.shape;
  const Dim rows = *(shape.end() - 2);
  const Dim columns = shape.back();
  const Dim offset = offset_of(through_views(graph, {value, batched_index(shape)}));
  const Dim base = substitute_indices(offset, Index{Dim::index(0, batched_shape(shape)[0]), 0, 0});
  const std::optional<Affine> within = as_affine(offset - base, 3);
  if (!within || within->strides[0] != 0) return std::nullopt;
  // Any stride will do along an axis of one element, so it gets the one that a dense matrix would have.
  Matrix matrix{.base = base, .row_stride = within->strides[1], .column_stride = within->strides[2]};
  if (columns.bounds().max <= 1) matrix.column_stride = 1;
  if (rows.bounds().max <= 1) matrix.row_stride = matrix.column_stride == 1 ? columns : 1;
  return matrix;
}

LaidOutGraph lay_out(const Graph& graph) {
  LaidOutGraph result{{{}, graph.inputs, graph.outputs, graph.symbols, graph.checks, graph.sources}};
  const auto users = users_of(graph);
  std::vector<ValueId> new_values;
  std::map<ValueId, ValueId> copies;
  for (ValueId value = 0; value < graph.size(); ++value) {
    Node node = graph[value];
    for (ValueId& operand : node.operands) operand = new_values[operand];
    for (size_t i = 0; i < node.operands.size(); ++i) {
      if (i < node.matrix_operands() ? suits_anchor(result, node, node.operands[i])
                                     : !node.takes_whole(i) || is_whole(result, node, node.operands[i])) {
        continue;
      }
      const auto [copy, is_new] = copies.try_emplace(node.operands[i]);
      if (is_new) copy->second = append_copy(result.graph, node.operands[i]);
      node.operands[i] = copy->second;
    }
    new_values.push_back(result.graph.size());
    if (node.is<AttentionOp>() && !users[value].empty() && graph[users[value][0]].is<ViewOp>()) {
      if (auto order = order_read_by(graph, graph[users[value][0]])) result.axis_orders[new_values.back()] = *order;
    }
    result.graph.nodes.push_back(std::move(node));
  }
  for (GraphPort& port : result.graph.inputs) port.value = new_values[port.value];
  std::set<ValueId> claimed;
  for (GraphPort& port : result.graph.outputs) {
    const ValueId value = new_values[port.value];
    const ValueId base = base_of(result.graph, value);
    const bool is_own =
        !result.graph[base].operands.empty() && result.is_contiguous(value) && claimed.insert(base).second;
    port.value = is_own ? value : append_copy(result.graph, value);
  }
  return result;
}

}  // namespace braze
