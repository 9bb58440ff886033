// A mixture's routing, on the CPU and on a GPU.
#pragma once

#include "braze/backends/backend.h"

namespace braze {

Candidate route_candidate(const Region& region, const Workload& workload);

}  // namespace braze
