#include "braze/graph/module.h"

#include <set>

namespace braze {

Graph graph_of(const Graph& whole, const EntryPorts& entry) {
  Graph graph{.sources = whole.sources};
  std::vector<bool> is_needed(whole.nodes.size());
  for (const int position : entry.inputs) is_needed[graph.inputs.emplace_back(whole.inputs[position]).value] = true;
  for (const int position : entry.outputs) is_needed[graph.outputs.emplace_back(whole.outputs[position]).value] = true;
  for (ValueId value = whole.size(); value-- > 0;) {
    for (const ValueId operand : whole[value].operands) is_needed[operand] = is_needed[operand] || is_needed[value];
  }

  std::vector<ValueId> new_values(whole.nodes.size());
  for (ValueId value = 0; value < whole.size(); ++value) {
    if (!is_needed[value]) continue;
    new_values[value] = graph.size();
    for (ValueId& operand : graph.nodes.emplace_back(whole[value]).operands) operand = new_values[operand];
  }
  for (GraphPort& port : graph.outputs) port.value = new_values[port.value];
  std::set<std::string> symbols;
  for (int position = 0; GraphPort & port : graph.inputs) {
    port.value = new_values[port.value];
    graph.nodes[port.value].op = InputOp{position++};
    symbols.insert(port.axis_names.begin(), port.axis_names.end());  // a pinned symbol is in no shape
    for (const Dim extent : graph[port.value].type.shape) {
      for_each_variable(extent, [&](const Atom& atom) { symbols.insert(atom.name); });
    }
  }

  for (const SymbolInfo& symbol : whole.symbols) {
    if (symbols.contains(symbol.name)) graph.symbols.push_back(symbol);
  }
  for (const ShapeCheck& check : whole.checks) {
    bool is_own = true;
    for_each_variable(check.left - check.right, [&](const Atom& atom) { is_own &= symbols.contains(atom.name); });
    if (is_own) graph.checks.push_back(check);
  }
  verify(graph);
  return graph;
}

}  // namespace braze
