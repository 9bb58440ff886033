#include "braze/compiler/keep_f32.h"

#include <algorithm>
#include <regex>
#include <set>

#include "braze/support/text.h"

namespace braze {
namespace {

bool is_spelled(const std::string& name, const std::string& text) { return name == text || printable(name) == text; }

// Those that prepare the weight, and those that then apply it to data.
std::set<std::string> readers_of_weight(const Graph& graph, const std::string& text) {
  std::set<std::string> names;
  std::vector<bool> varies;
  std::vector<bool> holds_weight;
  for (const Node& node : graph.nodes) {
    const auto* constant = node.as<ConstantOp>();
    const bool reads = std::ranges::any_of(node.operands, [&](ValueId x) { return holds_weight[x]; });
    varies.push_back(node.is<InputOp>() || std::ranges::any_of(node.operands, [&](ValueId x) { return varies[x]; }));
    holds_weight.push_back(constant != nullptr ? is_spelled(constant->data->name(), text) : reads && !varies.back());
    if (reads && !node.origins.empty()) names.insert(graph.sources[node.origins.back()].name);
  }
  return names;
}

}  // namespace

std::function<bool(const SourceNode&)> nodes_to_keep(const Graph& graph, const std::string& text) {
  std::set<std::string> names = readers_of_weight(graph, text);
  bool is_pattern = true;
  for (const SourceNode& node : graph.sources) {
    if (!is_spelled(node.name, text)) continue;
    names.insert(node.name);
    if (!node.exported_name.empty()) is_pattern = false;  // or "mlp/MatMul" would take "mlp/MatMul_1" too
  }
  try {
    const std::regex pattern(text);
    const auto matches = [&](const std::string& name) { return !name.empty() && std::regex_search(name, pattern); };
    for (const SourceNode& node : graph.sources) {
      if (is_pattern && (matches(node.name) || matches(node.scope) || matches(node.exported_name))) {
        names.insert(node.name);
      }
    }
  } catch (const std::regex_error& error) {
    if (names.empty()) fail("--keep-f32 {} is not a regular expression: {}", in_quotes(text), error.what());
  }
  if (names.empty()) fail("--keep-f32 {} matches no node. `braze inspect` lists the nodes' names.", in_quotes(text));
  return [names = std::move(names)](const SourceNode& node) { return names.contains(node.name); };
}

}  // namespace braze
