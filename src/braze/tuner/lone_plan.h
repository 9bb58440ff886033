// A candidate by itself, at one shape.
#pragma once

#include "braze/backends/backend.h"
#include "braze/tuner/kernel_builder.h"

namespace braze {

// A plan as a MeasureRequest has them. All sizes are numbers and kernels are named by their digests, so it holds what
// the candidate does and no name from the model. The kernels' images are left empty.
Plan lone_plan(const Region& region, const Candidate& candidate, const Workload& workload, KernelBuilder& builder);

// Of its launches that have one, in the order of that plan's kernels.
std::vector<const KernelSource*> sources_of(const Candidate& candidate);

}  // namespace braze
