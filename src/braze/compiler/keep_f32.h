// The nodes that --keep-f32 names.
#pragma once

#include <functional>
#include <string>

#include "braze/graph/graph.h"

namespace braze {

// `text` is a node's or a weight's name as reports print it, or a regular expression. Fails if it names no node.
std::function<bool(const SourceNode&)> nodes_to_keep(const Graph& graph, const std::string& text);

}  // namespace braze
