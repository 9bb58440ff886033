// Dead and repeated nodes.
#include <algorithm>
#include <unordered_map>

#include "braze/passes/passes.h"
#include "braze/passes/rewrite.h"
#include "braze/support/hash.h"

namespace braze {
namespace {

uint64_t hash_of(const Node& node) {
  uint64_t hash = hash_combine(node.op.index(), static_cast<uint64_t>(node.type.dtype));
  for (const ValueId operand : node.operands) hash = hash_combine(hash, static_cast<uint64_t>(operand));
  for (const Dim& extent : node.type.shape) hash = hash_combine(hash, extent.hash());
  if (const auto* iota = node.as<IotaOp>()) hash = hash_combine(hash, iota->value.hash());
  if (const auto* view = node.as<ViewOp>()) {
    for (const Dim& position : view->map) hash = hash_combine(hash, position.hash());
  }
  if (const auto* constant = node.as<ConstantOp>()) {
    if (!constant->data->is_small()) return hash_combine(hash, reinterpret_cast<uintptr_t>(constant->data.get()));
    const Tensor tensor = constant->data->load();
    hash = hash_text(hash, {tensor.data<char>(), tensor.bytes().size()});
  }
  return hash;
}

bool computes_the_same(const Node& a, const Node& b) {
  if (a.operands != b.operands || a.type != b.type) return false;
  const auto* x = a.as<ConstantOp>();
  const auto* y = b.as<ConstantOp>();
  if (x == nullptr || y == nullptr || !x->data->is_small()) return a.op == b.op;
  return std::ranges::equal(x->data->load().bytes(), y->data->load().bytes());
}

}  // namespace

Graph remove_dead_nodes(Graph graph) {
  std::vector<bool> live(graph.nodes.size());
  for (const GraphPort& port : graph.inputs) live[port.value] = true;
  for (const GraphPort& port : graph.outputs) live[port.value] = true;
  for (ValueId value = graph.size(); value-- > 0;) {
    if (!live[value]) continue;
    for (const ValueId operand : graph[value].operands) live[operand] = true;
  }
  // In place, since it follows every pass.
  std::vector<ValueId> new_values(graph.nodes.size());
  ValueId kept = 0;
  for (ValueId value = 0; value < graph.size(); ++value) {
    if (!live[value]) continue;
    for (ValueId& operand : graph.nodes[value].operands) operand = new_values[operand];
    if (kept != value) graph.nodes[kept] = std::move(graph.nodes[value]);
    new_values[value] = kept++;
  }
  graph.nodes.resize(kept);
  renumber_ports(graph, new_values);
  return graph;
}

Graph merge_common_nodes(Graph graph) {
  std::vector<ValueId> first_twins(graph.nodes.size());
  std::unordered_multimap<uint64_t, ValueId> seen(graph.nodes.size());
  for (ValueId value = 0; value < graph.size(); ++value) {
    Node& node = graph.nodes[value];
    for (ValueId& operand : node.operands) operand = first_twins[operand];
    // A view of a constant that every layer repeats would charge each launch with all the layers' nodes.
    if (node.is<ViewOp>() && graph[node.operands[0]].is<ConstantOp>()) node.origins.clear();
    const uint64_t hash = hash_of(node);
    const auto [first, last] = seen.equal_range(hash);
    const auto twin =
        std::find_if(first, last, [&](const auto& e) { return computes_the_same(graph[e.second], node); });
    if (twin == last) {
      seen.emplace(hash, first_twins[value] = value);
      continue;
    }
    first_twins[value] = twin->second;
    Node& kept = graph.nodes[twin->second];
    kept.origins = merge_origins(kept.origins, node.origins);
    kept.idiom = std::max(kept.idiom, node.idiom);
  }
  renumber_ports(graph, first_twins);
  return remove_dead_nodes(std::move(graph));
}

}  // namespace braze
