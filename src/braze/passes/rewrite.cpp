#include "braze/passes/rewrite.h"

#include <utility>

#include "braze/passes/passes.h"

namespace braze {

void renumber_ports(Graph& graph, const std::vector<ValueId>& new_values) {
  for (GraphPort& port : graph.inputs) port.value = new_values[port.value];
  for (GraphPort& port : graph.outputs) port.value = new_values[port.value];
}

ValueId append_canonical(Builder& builder, Node node) {
  if (auto* view = std::get_if<ViewOp>(&node.op)) {
    return builder.view(node.operands[0], std::move(node.type.shape), std::move(view->map));
  }
  if (auto* gather = std::get_if<GatherOp>(&node.op)) {
    return builder.gather(node.operands[0], std::move(node.type.shape), std::move(gather->map), std::move(gather->axes),
                          {node.operands.begin() + 1, node.operands.end()}, gather->negative);
  }
  if (node.applies(Function::kCast)) return builder.cast(node.operands[0], node.type.dtype);
  return builder.append(std::move(node));
}

Graph rebuild(Graph graph, const RewriteStep& step) {
  std::deque<Node> old_nodes = std::exchange(graph.nodes, {});
  Builder builder(graph);
  std::vector<ValueId> new_values;
  for (; !old_nodes.empty(); old_nodes.pop_front()) {
    Node& node = old_nodes.front();
    for (ValueId& operand : node.operands) operand = new_values[operand];
    const Origins origins = node.origins;
    builder.set_origins(origins);
    try {
      new_values.push_back(step(builder, std::move(node), static_cast<ValueId>(new_values.size())));
    } catch (const InternalError&) {
      throw;
    } catch (const UnsupportedError& error) {
      unsupported("{}: {}", graph.describe(origins), error.what());
    } catch (const Error& error) {
      fail("{}: {}", graph.describe(origins), error.what());
    }
  }
  renumber_ports(graph, new_values);
  return remove_dead_nodes(std::move(graph));
}

Graph rewrite(Graph graph, const RewriteRule& rule) {
  return rebuild(std::move(graph), [&](Builder& builder, Node node, ValueId old_value) {
    const ValueId first_new = builder.graph().size();
    const ValueId copy = append_canonical(builder, std::move(node));
    if (copy < first_new) return copy;  // it came to nothing, and the rule has seen its operand
    const ValueId result = rule(builder, copy, old_value);
    BRAZE_ASSERT(builder.type(result) == builder.type(copy));
    return result;
  });
}

}  // namespace braze
