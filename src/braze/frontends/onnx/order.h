// The order to import nodes in. ONNX requires a file to be sorted, but ONNX Runtime doesn't, and its tools don't sort.
#pragma once

#include <vector>

#include "braze/frontends/onnx/scope.h"

namespace braze::onnx {

// Positions in `nodes`, each after those of the nodes that it reads from, unless they form a cycle. Nodes that are
// sorted keep their order.
std::vector<int> topological_order(const Nodes& nodes);

}  // namespace braze::onnx
