// A convolution is a matmul with the channels last, and a view that puts them second. Elementwise work on that view
// can't be the matmul's epilogue, and stores a layout that the next convolution must transpose again.
#include <algorithm>
#include <optional>

#include "braze/graph/composite.h"
#include "braze/passes/passes.h"
#include "braze/passes/rewrite.h"

namespace braze {
namespace {

// The computed matrix, of a row for each place and a column for each channel, that `x` shows with its channels second.
std::optional<ValueId> matrix_behind(Builder& builder, ValueId x) {
  if (!builder.graph()[x].is<ViewOp>()) return std::nullopt;
  const ValueId source = builder.graph()[x].operands[0];
  const Node& node = builder.graph()[source];
  const Shape shape = node.type.shape;
  if (!(node.is<MatMulOp>() || node.is<ElementwiseOp>()) || shape.size() != 2 || shape[1] != builder.shape(x)[1] ||
      product(shape) != product(builder.shape(x))) {
    return std::nullopt;
  }
  return builder.reshape(channels_last(builder, x), shape) == source ? std::optional(source) : std::nullopt;
}

// Such as a norm's mean, whose readers belong in the reduction's launch.
bool spreads_computed_value(const Graph& graph, ValueId x) {
  const Node& base = graph[base_of(graph, x)];
  return !base.operands.empty() && product(base.type.shape) != product(graph[x].type.shape);
}

ValueId on_matrices(Builder& builder, Node node, const Shape& matrix) {
  Shape places = node.type.shape;
  std::rotate(places.begin() + 1, places.begin() + 2, places.end());
  for (ValueId& operand : node.operands) operand = builder.reshape(channels_last(builder, operand), matrix);
  node.type.shape = matrix;
  return channels_first(builder, builder.reshape(builder.append(std::move(node)), places));
}

}  // namespace

Graph keep_channels_last(Graph graph) {
  return rewrite(std::move(graph), [](Builder& builder, ValueId value, ValueId) {
    const Node node = builder.graph()[value];
    if (!node.is<ElementwiseOp>() || node.type.rank() < 3) return value;
    if (std::ranges::any_of(node.operands, [&](ValueId x) { return spreads_computed_value(builder.graph(), x); }))
      return value;
    for (const ValueId operand : node.operands) {
      if (const auto matrix = matrix_behind(builder, operand))
        return on_matrices(builder, node, Shape(builder.shape(*matrix)));
    }
    return value;
  });
}

}  // namespace braze
