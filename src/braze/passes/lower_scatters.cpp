#include <array>

#include "braze/passes/passes.h"
#include "braze/passes/rewrite.h"

namespace braze {

Graph lower_scatters(Graph graph) {
  return rewrite(std::move(graph), [](Builder& builder, ValueId value, ValueId) {
    const Node& node = builder.graph()[value];
    const auto* scatter = node.as<ScatterOp>();
    if (scatter == nullptr) return value;
    const auto numbers = [&](Dim first, Dim count) {
      return builder.iota(DType::kI64, {count}, first + Dim::index(0, count));
    };
    const Dim rows = node.type.shape[0];
    const Dim count = builder.shape(node.operands[1])[0];
    const ValueId sources =
        builder.scatter(numbers(0, rows), node.operands[1], numbers(rows, count), scatter->negative);
    return builder.take(builder.concat(std::array{node.operands[0], node.operands[2]}, 0), sources, 0);
  });
}

}  // namespace braze
