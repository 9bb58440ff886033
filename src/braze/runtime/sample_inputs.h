// Made-up inputs, for timing a model when the user gives none.
#pragma once

#include <vector>

#include "braze/plan/plan.h"
#include "braze/support/tensor.h"

namespace braze {

// The same on every call. Floats are random in [-1, 1), and indices random within range. Other integers and bools are
// mostly masks, so they are 1, which masks nothing.
std::vector<Tensor> sample_inputs(const EntryPoint& entry, const SymbolValues& symbols);

}  // namespace braze
