#include "braze/frontends/onnx/scope.h"

#include <unordered_set>
#include <vector>

#include "braze/support/error.h"
#include "braze/support/text.h"

namespace braze::onnx {
namespace {

using Producers = std::unordered_map<std::string_view, const proto::NodeProto*>;

bool depends_on_itself(std::string_view name, const Producers& producers) {
  std::vector<std::string_view> pending{name};
  std::unordered_set<std::string_view> seen;
  while (!pending.empty()) {
    const auto producer = producers.find(pending.back());
    pending.pop_back();
    if (producer == producers.end()) continue;
    for (const std::string& input : producer->second->input()) {
      if (input == name) return true;
      if (!input.empty() && seen.insert(input).second) pending.emplace_back(input);
    }
  }
  return false;
}

}  // namespace

void Scope::define(std::string_view name, Binding binding) {
  if (!bindings_.emplace(name, binding).second) {
    fail("the value {} is defined twice. Give each value its own name.", in_quotes(name));
  }
}

Binding& Scope::find(std::string_view name) {
  for (Scope* scope = this; scope != nullptr; scope = scope->parent_) {
    if (const auto found = scope->bindings_.find(name); found != scope->bindings_.end()) return found->second;
  }
  fail_to_find(name);
}

void Scope::fail_to_find(std::string_view name) const {
  Producers producers;
  for (const Scope* scope = this; scope != nullptr; scope = scope->parent_) {
    for (const proto::NodeProto& node : scope->nodes_) {
      for (const std::string& output : node.output()) producers.emplace(output, &node);
    }
  }
  if (!producers.contains(name)) {
    fail("the value {} is undefined: no input, initializer or node gives it. Export the model again.", in_quotes(name));
  }
  if (depends_on_itself(name, producers)) {
    fail("the value {} depends on itself: the graph has a cycle. Export the model again.", in_quotes(name));
  }
  fail("the value {} is read before the node that gives it. Sort the nodes topologically, as ONNX requires.",
       in_quotes(name));
}

}  // namespace braze::onnx
