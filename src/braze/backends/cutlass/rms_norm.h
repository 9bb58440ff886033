// CUTLASS's RMSNorm, as a candidate beside the native one.
#pragma once

#include <vector>

#include "braze/backends/backend.h"

namespace braze {

// One candidate if the region is x * rsqrt(mean(x * x) + epsilon) * gain on dense rows of one type, and nothing more.
std::vector<Candidate> cutlass_rms_norm(const Region& region, const Workload& workload);

}  // namespace braze
