// Which floats the passes must not round another way.
#pragma once

#include <vector>

#include "braze/graph/graph.h"

namespace braze {

// Whether a comparison, or else a rounding to a whole number, depends on a float through elementwise work. An error in
// their last bit can change a result by a whole step, as in T5's position buckets.
enum class Exactness : uint8_t { kFree, kCompared, kRounded };
std::vector<Exactness> exactness_of_floats(const Graph& graph);

}  // namespace braze
