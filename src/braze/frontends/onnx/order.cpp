#include "braze/frontends/onnx/order.h"

#include <boost/graph/adjacency_list.hpp>
#include <boost/graph/depth_first_search.hpp>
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
  boost::adjacency_list<> reads(nodes.size());
  for (int position = 0; position < nodes.size(); ++position) {
    const Names names = names_read(nodes[position]);
    for (auto name = names.rbegin(); name != names.rend(); ++name) {
      if (const auto found = producers.find(*name); found != producers.end()) add_edge(position, found->second, reads);
    }
  }
  // Not topological_sort, which throws at a cycle: the importer finds the value to blame.
  std::vector<int> order;
  const auto append =
      write_property(boost::identity_property_map(), std::back_inserter(order), boost::on_finish_vertex());
  depth_first_search(reads, visitor(make_dfs_visitor(append)));
  return order;
}

}  // namespace braze::onnx
