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

// Closes the gaps that dropped nodes leave. It works in place, since it follows every pass.
class Compaction {
 public:
  explicit Compaction(Graph& graph) : graph_(graph), new_values_(graph.nodes.size()) {}

  // The old node `value`, with its operands renumbered.
  Node& visit(ValueId value) {
    Node& node = graph_.nodes[value];
    for (ValueId& operand : node.operands) operand = new_values_[operand];
    return node;
  }
  ValueId keep(ValueId value) {
    if (kept_ != value) graph_.nodes[kept_] = std::move(graph_.nodes[value]);
    return new_values_[value] = kept_++;
  }
  void replace(ValueId value, ValueId kept) { new_values_[value] = kept; }

  void finish() {
    graph_.nodes.resize(kept_);
    renumber_ports(graph_, new_values_);
  }

 private:
  Graph& graph_;
  std::vector<ValueId> new_values_;
  ValueId kept_ = 0;
};

}  // namespace

Graph remove_dead_nodes(Graph graph) {
  std::vector<bool> live(graph.nodes.size());
  for (const GraphPort& port : graph.inputs) live[port.value] = true;
  for (const GraphPort& port : graph.outputs) live[port.value] = true;
  for (ValueId value = graph.size(); value-- > 0;) {
    if (!live[value]) continue;
    for (const ValueId operand : graph[value].operands) live[operand] = true;
  }
  Compaction compaction(graph);
  for (ValueId value = 0; value < graph.size(); ++value) {
    if (!live[value]) continue;
    compaction.visit(value);
    compaction.keep(value);
  }
  compaction.finish();
  return graph;
}

Graph merge_common_nodes(Graph graph) {
  Compaction compaction(graph);
  std::unordered_multimap<uint64_t, ValueId> seen(graph.nodes.size());
  for (ValueId value = 0; value < graph.size(); ++value) {
    Node& node = compaction.visit(value);
    // A view of a constant that every layer repeats would charge each launch with all the layers' nodes.
    if (node.is<ViewOp>() && graph[node.operands[0]].is<ConstantOp>()) node.origins.clear();
    const uint64_t hash = hash_of(node);
    const auto [first, last] = seen.equal_range(hash);
    const auto twin =
        std::find_if(first, last, [&](const auto& e) { return computes_the_same(graph[e.second], node); });
    if (twin == last) {
      seen.emplace(hash, compaction.keep(value));
      continue;
    }
    compaction.replace(value, twin->second);
    Node& kept = graph.nodes[twin->second];
    kept.origins = merge_origins(kept.origins, node.origins);
    kept.idiom = std::max(kept.idiom, node.idiom);
  }
  compaction.finish();
  return graph;
}

}  // namespace braze
