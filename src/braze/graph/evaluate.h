// Computes nodes at compile time, for what depends only on constants.
#pragma once

#include <optional>
#include <span>

#include "braze/graph/graph.h"

namespace braze {

// Whether evaluate_node takes this node: its shape is static, and it is none of the ops that need a real kernel.
bool can_evaluate(const Graph& graph, ValueId value);

// Whether it is a constant, or a view of one that depends on no symbol.
bool is_static_constant(const Graph& graph, ValueId value);

Tensor evaluate_node(const Node& node, std::span<const Tensor> operands);

// The value, if all that it depends on can be evaluated.
std::optional<Tensor> evaluate_constant(const Graph& graph, ValueId value);

// A recipe for the node, from its operands' recipes.
ConstantPtr defer_node(const Node& node, std::vector<ConstantPtr> operands);
// A recipe for a value that depends only on constants.
ConstantPtr defer_value(const Graph& graph, ValueId value);

}  // namespace braze
