#include "braze/graph/graph.h"

#include <algorithm>
#include <iterator>

#include "braze/support/text.h"

namespace braze {

// Each link of a chain of views stands for all before it, so unbounded lists would take quadratic room. A list that is
// too long loses its middle.
Origins merge_origins(const Origins& a, const Origins& b) {
  constexpr ptrdiff_t kKeptAtEachEnd = 128;
  Origins merged;
  std::ranges::set_union(a, b, std::back_inserter(merged));
  if (std::ssize(merged) > 2 * kKeptAtEachEnd)
    merged.erase(merged.begin() + kKeptAtEachEnd, merged.end() - kKeptAtEachEnd);
  return merged;
}

std::string SourceNode::describe() const { return fmt::format("node {} ({})", in_quotes(name), printable(op_type)); }

std::string Graph::describe(const Origins& origins) const {
  return origins.empty() ? "the model" : sources[static_cast<size_t>(origins.back())].describe();
}

std::vector<std::vector<ValueId>> users_of(const Graph& graph) {
  std::vector<std::vector<ValueId>> users(graph.nodes.size());
  for (ValueId value = 0; value < graph.size(); ++value) {
    for (const ValueId operand : graph[value].operands) users[operand].push_back(value);
  }
  return users;
}

Element through_views(const Graph& graph, Element element) {
  while (const auto* view = graph[element.value].as<ViewOp>()) {
    element = {graph[element.value].operands[0], compose(view->map, element.index)};
  }
  return element;
}

Element operand_element(const Graph& graph, const Element& of, size_t operand) {
  return through_views(graph, {graph[of.value].operands[operand], of.index});
}

std::optional<Element> concat_part(const Graph& graph, const Node& concat, Index index) {
  const int axis = concat.as<ConcatOp>()->axis;
  for (const ValueId& part : concat.operands) {
    const Dim extent = graph[part].type.shape[axis];
    if (&part == &concat.operands.back() || provably_lt(index[axis], extent)) return Element{part, index};
    if (!provably_le(extent, index[axis])) break;
    index[axis] = index[axis] - extent;
  }
  return std::nullopt;
}

ValueId base_of(const Graph& graph, ValueId value) {
  while (graph[value].is<ViewOp>()) value = graph[value].operands[0];
  return value;
}

bool is_reshape(const Graph& graph, ValueId value) {
  const Shape& shape = graph[value].type.shape;
  const Element source = through_views(graph, {value, identity_index(shape)});
  const Shape& source_shape = graph[source.value].type.shape;
  return product(shape) == product(source_shape) &&
         linearize(source.index, source_shape) == linearize(identity_index(shape), shape);
}

Shape scores_shape(const Graph& graph, const AttentionOp& op, std::span<const ValueId> operands) {
  Shape shape = graph[operands[0]].type.shape;
  shape.back() = op.paged() != nullptr ? graph[operands[5]].type.shape.at(1) * op.paged()->page_tokens
                                       : graph[operands[1]].type.shape.at(shape.size() - 2);
  return shape;
}

std::optional<double> uniform_value(const Graph& graph, ValueId value) {
  const Node& node = graph[base_of(graph, value)];
  if (const auto* iota = node.as<IotaOp>(); iota != nullptr && iota->value.is_constant()) {
    return static_cast<double>(iota->value.value());
  }
  const auto* constant = node.as<ConstantOp>();
  if (constant == nullptr || constant->data->size() != 1) return std::nullopt;
  return constant->data->load().double_at(0);
}

}  // namespace braze
