// Composing index maps, as a chain of reshapes and transposes does, can double an expression at each step. Whatever
// composes them without limit stops here, and goes through memory instead.
#pragma once

#include <span>

#include "braze/shape/dim.h"

namespace braze {

// Whether an expression, written out, has more operations on indices than a kernel should do for each element.
bool is_intricate(Dim dim);
bool is_intricate(std::span<const Dim> index);

}  // namespace braze
