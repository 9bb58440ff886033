// A scatter is two pointwise launches, on the GPU and on the CPU alike.
#pragma once

#include "braze/backends/backend.h"

namespace braze {

// The first launch numbers the rows, and the second raises those that are updated. `propose` takes pointwise regions.
Candidate scatter_candidate(const Region& region, const Workload& workload, decltype(Backend::propose) propose);

}  // namespace braze
