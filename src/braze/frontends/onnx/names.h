// What reports call a model's nodes and weights: by their module paths, where the exporter recorded them.
#pragma once

#include <string>
#include <vector>

#include "braze/frontends/onnx/scope.h"
#include "braze/graph/graph.h"

namespace braze::onnx {

// One for each node, with no op_type. `caller` is the node whose function or branch they are, and has no name if none.
std::vector<SourceNode> name_nodes(const Nodes& nodes, const SourceNode& caller);

// For an initializer that `reader` is the first to read. It keeps its name unless an exporter made that up.
std::string name_weight(const std::string& name, const SourceNode& reader, size_t operand);

}  // namespace braze::onnx
