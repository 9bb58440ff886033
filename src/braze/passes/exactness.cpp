#include "braze/passes/exactness.h"

#include <algorithm>

namespace braze {

std::vector<Exactness> exactness_of_floats(const Graph& graph) {
  std::vector<Exactness> exactness(graph.nodes.size());
  for (ValueId value = graph.size(); value-- > 0;) {
    const Node& node = graph[value];
    if (node.multiplies_matrices() || node.applies(Function::kIsNan)) continue;
    const bool rounds = (is_integer(node.type.dtype) && !node.is<RouteOp>()) || node.applies(Function::kFloor) ||
                        node.applies(Function::kCeil) || node.applies(Function::kRound) || node.applies(Function::kRem);
    const Exactness needed = rounds                      ? Exactness::kRounded
                             : is_float(node.type.dtype) ? exactness[value]
                                                         : Exactness::kCompared;
    for (const ValueId operand : node.operands) {
      if (is_float(graph[operand].type.dtype)) exactness[operand] = std::max(exactness[operand], needed);
    }
  }
  return exactness;
}

}  // namespace braze
