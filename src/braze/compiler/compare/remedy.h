// The nodes that --keep-f32 must name to cure a fault, and how to write them.
#pragma once

#include <set>
#include <span>
#include <string>
#include <vector>

#include "braze/compiler/compare/reference.h"

namespace braze {

// For each value, whether f16 can't hold it. Masks are left out, since the compiler keeps them wide by itself.
std::vector<bool> too_large_for_f16(const Graph& graph, std::span<const Range> ranges);

// Positions in Graph::sources. Keeping one node would only move the overflow to the next, so this follows large values
// both ways, from `stored` and from every matmul's operands, and takes the matmuls that read them too.
std::set<int> nodes_to_widen(const Graph& graph, const std::vector<bool>& too_large, std::vector<ValueId> stored);

// Those of `matmuls`, in Graph::sources too, that lead to one of `values` with no other between.
std::set<int> nearest_among(const Graph& graph, const std::set<int>& matmuls, std::vector<ValueId> values);

// A regular expression for just these nodes' names, with nothing unprintable in it.
std::string pattern_for(const Graph& graph, const std::set<int>& nodes);

// As one word for a POSIX shell.
std::string shell_quoted(std::string_view text);

}  // namespace braze
