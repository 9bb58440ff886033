// Integer tensors as formulas. This is how shape arithmetic is evaluated at import, and how gathers by a range become
// views.
#pragma once

#include <optional>

#include "braze/graph/graph.h"

namespace braze {

// The element as an expression of the symbols and of the variables in its index, with 0 and 1 for bools. There is none
// for a float, or for what depends on an input's data.
std::optional<Dim> closed_form(const Graph& graph, const Element& element);

}  // namespace braze
