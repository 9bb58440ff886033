#include <array>

#include "braze/passes/passes.h"
#include "braze/passes/rewrite.h"

namespace braze {

Graph lower_scatters(Graph graph) {
  return rewrite(std::move(graph), [](Builder& builder, ValueId value, ValueId) {
    const Node& node = builder.graph()[value];
    if (!node.is<ScatterOp>()) return value;
    const ValueId data = node.operands[0];
    const ValueId updates = node.operands[2];
    const Dim rows = builder.shape(data)[0];
    const Dim count = builder.shape(updates)[0];
    // Gathering from a range checks the indices, and turns negative ones round.
    const ValueId targets = builder.take(builder.iota(DType::kI64, {rows}, Dim::index(0, rows)), node.operands[1], 0,
                                         node.as<ScatterOp>()->negative);
    const ValueId row = builder.iota(DType::kI64, {rows, count}, Dim::index(0, rows));
    const ValueId update = builder.iota(DType::kI64, {rows, count}, rows + Dim::index(1, count));
    const ValueId aimed =
        builder.apply(Function::kSelect, {builder.apply(Function::kEqual, {row, targets}), update, row});
    const ValueId last = builder.reduce(Reduction::kMax, aimed, std::array{1}, false);
    const ValueId source =
        builder.apply(Function::kMax, {last, builder.iota(DType::kI64, {rows}, Dim::index(0, rows))});
    return builder.take(builder.concat(std::array{data, updates}, 0), source, 0);
  });
}

}  // namespace braze
