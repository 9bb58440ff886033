#include "braze/compiler/compare/remedy.h"

#include <algorithm>

#include "braze/support/text.h"

namespace braze {
namespace {

std::string escaped(const std::string& name) {
  constexpr std::string_view kSpecial = R"(\^$.|?*+()[]{})";
  const bool is_printable = printable(name) == name;
  std::string text;
  for (const char c : name) {
    const auto byte = static_cast<unsigned char>(c);
    if (kSpecial.find(c) != std::string_view::npos) text += '\\';
    text += !is_printable && (byte < ' ' || byte > '~') ? fmt::format("\\x{:02x}", byte) : std::string(1, c);
  }
  return text;
}

}  // namespace

std::vector<bool> too_large_for_f16(const Graph& graph, std::span<const Range> ranges) {
  // With a margin, since the artifact's values carry the errors of all before them.
  const double limit = 0.98 * highest_float(DType::kF16);
  std::vector<bool> too_large;
  std::vector<bool> is_mask;
  for (ValueId value = 0; value < graph.size(); ++value) {
    const Node& node = graph[value];
    const bool from_mask =
        node.is<ConstantOp>() || std::ranges::any_of(node.operands, [&](ValueId x) { return is_mask[x]; });
    const bool is_large = ranges[value].magnitude() > limit;
    is_mask.push_back(is_large && from_mask && ranges[value].highest <= limit);
    too_large.push_back(is_large && !is_mask.back());
  }
  return too_large;
}

std::set<int> nodes_to_widen(const Graph& graph, const std::vector<bool>& too_large, std::vector<ValueId> stored) {
  std::vector<ValueId> pending = std::move(stored);
  for (const Node& node : graph.nodes) {
    if (node.is<MatMulOp>()) pending.insert(pending.end(), node.operands.begin(), node.operands.end());
  }
  const std::vector<std::vector<ValueId>> users = users_of(graph);
  std::vector<bool> seen(too_large.size());
  std::set<int> nodes;
  const auto name = [&](const Node& node) {
    if (!node.is<ViewOp>() && !node.origins.empty()) nodes.insert(node.origins.back());
  };
  while (!pending.empty()) {
    const ValueId value = pending.back();
    pending.pop_back();
    if (!too_large[value] || seen[value]) continue;
    seen[value] = true;
    name(graph[value]);
    pending.insert(pending.end(), graph[value].operands.begin(), graph[value].operands.end());
    for (const ValueId user : users[value]) {
      if (graph[user].is<MatMulOp>()) name(graph[user]);
      pending.push_back(user);
    }
  }
  return nodes;
}

std::set<int> nearest_among(const Graph& graph, const std::set<int>& matmuls, std::vector<ValueId> values) {
  std::vector<bool> seen(graph.nodes.size());
  std::set<int> nodes;
  while (!values.empty()) {
    const ValueId value = values.back();
    values.pop_back();
    if (seen[value]) continue;
    seen[value] = true;
    const Node& node = graph[value];
    if (node.is<MatMulOp>() && !node.origins.empty() && matmuls.contains(node.origins.back())) {
      nodes.insert(node.origins.back());
    } else {
      values.insert(values.end(), node.operands.begin(), node.operands.end());
    }
  }
  return nodes;
}

std::string pattern_for(const Graph& graph, const std::set<int>& nodes) {
  return "^(" + join(nodes, "|", [&](int node) { return escaped(graph.sources[node].name); }) + ")$";
}

std::string shell_quoted(std::string_view text) {
  return "'" + join(text, "", [](char c) { return c == '\'' ? R"('\'')" : std::string(1, c); }) + "'";
}

}  // namespace braze
