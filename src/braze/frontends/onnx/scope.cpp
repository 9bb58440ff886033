#include "braze/frontends/onnx/scope.h"

#include <algorithm>

#include "braze/support/error.h"
#include "braze/support/text.h"

namespace braze::onnx {

void Scope::define(std::string_view name, Binding binding) {
  if (!bindings_.emplace(name, binding).second) {
    fail("the value {} is defined twice. Give each value its own name.", in_quotes(name));
  }
}

Binding& Scope::find(std::string_view name) {
  for (Scope* scope = this; scope != nullptr; scope = scope->parent_) {
    if (const auto found = scope->bindings_.find(name); found != scope->bindings_.end()) return found->second;
  }
  for (const Scope* scope = this; scope != nullptr; scope = scope->parent_) {
    for (const proto::NodeProto& node : scope->nodes_) {
      if (std::ranges::count(node.output(), name) == 0) continue;
      fail("the value {} depends on itself: the graph has a cycle. Export the model again.", in_quotes(name));
    }
  }
  fail("the value {} is undefined: no input, initializer or node gives it. Export the model again.", in_quotes(name));
}

}  // namespace braze::onnx
