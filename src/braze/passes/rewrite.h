// How passes rebuild a graph.
#pragma once

#include <functional>
#include <vector>

#include "braze/graph/builder.h"

namespace braze {

void renumber_ports(Graph& graph, const std::vector<ValueId>& new_values);

// Appends `node` as the Builder would have made it, so views of new views are composed.
ValueId append_canonical(Builder& builder, Node node);

// These two move each node to the new graph, so that a pass over a large one allocates little. A pass that looks back
// at the old graph passes a copy.

// Given a node of the old graph, with its operands already in the new one, returns its value in the new one.
using RewriteStep = std::function<ValueId(Builder& builder, Node node, ValueId old_value)>;
Graph rebuild(Graph graph, const RewriteStep& step);

// Given a node just copied into the new graph, returns it or a replacement of the same type.
using RewriteRule = std::function<ValueId(Builder& builder, ValueId copy, ValueId old_value)>;
Graph rewrite(Graph graph, const RewriteRule& rule);

}  // namespace braze
