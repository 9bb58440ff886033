#include "braze/frontends/onnx/order.h"

#include <unordered_set>

namespace braze::onnx {
namespace {

using Names = std::vector<std::string_view>;

// Its inputs, and what its branches read from outside themselves.
Names names_read(const proto::NodeProto& node) {
  Names names(node.input().begin(), node.input().end());
  for (const proto::AttributeProto& attribute : node.attribute()) {
    if (!attribute.has_g()) continue;
    const proto::GraphProto& branch = attribute.g();
    std::unordered_set<std::string_view> own;
    for (const auto& input : branch.input()) own.insert(input.name());
    for (const auto& tensor : branch.initializer()) own.insert(tensor.name());
    for (const auto& inner : branch.node()) own.insert(inner.output().begin(), inner.output().end());
    const auto add = [&](std::string_view name) {
      if (!own.contains(name)) names.push_back(name);
    };
    for (const auto& inner : branch.node()) {
      for (const std::string_view name : names_read(inner)) add(name);
    }
    for (const auto& output : branch.output()) add(output.name());
  }
  return names;
}

}  // namespace

std::vector<int> topological_order(const Nodes& nodes) {
  std::unordered_map<std::string_view, int> producers;
  for (int position = 0; position < nodes.size(); ++position) {
    for (const std::string& name : nodes[position].output()) {
      if (!name.empty()) producers.emplace(name, position);
    }
  }
  std::vector<int> order;
  std::vector<bool> is_seen(nodes.size());
  std::vector<std::pair<int, Names>> waiting;  // each for the names that it has left
  const auto visit = [&](int position) {
    if (!is_seen[position]) waiting.emplace_back(position, names_read(nodes[position]));
    is_seen[position] = true;
  };
  for (int position = 0; position < nodes.size(); ++position) {
    for (visit(position); !waiting.empty();) {
      Names& names = waiting.back().second;
      if (names.empty()) {
        order.push_back(waiting.back().first);
        waiting.pop_back();
        continue;
      }
      const auto producer = producers.find(names.back());
      names.pop_back();
      if (producer != producers.end()) visit(producer->second);
    }
  }
  return order;
}

}  // namespace braze::onnx
