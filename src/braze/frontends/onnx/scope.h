// The names that the nodes of one graph, branch or function body can see.
#pragma once

#include <string>
#include <string_view>
#include <unordered_map>
#include <variant>

#include "braze/graph/graph.h"
#include "braze_onnx.pb.h"

namespace braze::onnx {

using Nodes = google::protobuf::RepeatedPtrField<proto::NodeProto>;

// Stands for a value that depends on something unsupported, which has been reported.
constexpr ValueId kSkipped = -1;

// An initializer stays a proto until a node reads it, so an unused one may have any type. A function's parameter that
// the caller omitted is the monostate.
using Binding = std::variant<std::monostate, ValueId, const proto::TensorProto*>;

class Scope {
 public:
  // A branch sees the names of its `parent` too.
  explicit Scope(const Nodes& nodes, Scope* parent = nullptr) : nodes_(nodes), parent_(parent) {}

  const Nodes& nodes() const { return nodes_; }
  bool defines(std::string_view name) const { return bindings_.contains(name); }

  // `name` must outlive the scope. Fails if it is taken.
  void define(std::string_view name, Binding binding);
  // Fails if there is none, telling an undefined value from a cycle. Nodes are imported in topological order.
  Binding& find(std::string_view name);

 private:
  const Nodes& nodes_;
  Scope* parent_;
  std::unordered_map<std::string_view, Binding> bindings_;
};

}  // namespace braze::onnx
