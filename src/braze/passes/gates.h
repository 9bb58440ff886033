// Finds gated activations, such as SiLU(gate) * up.
#pragma once

#include <vector>

#include "braze/graph/graph.h"

namespace braze {

// Whether all that reads `value`, taken as [rows, 2 * width], is elementwise work that combines column j with column
// width + j into one result. `users` is users_of(graph).
bool is_gated_pair(const Graph& graph, const std::vector<std::vector<ValueId>>& users, ValueId value, Dim rows,
                   Dim width);

}  // namespace braze
