// The delta rule's one kernel for each kind of processor.
#pragma once

#include "braze/backends/backend.h"

namespace braze {

Candidate delta_rule_candidate(const Region& region, const Workload& workload);

}  // namespace braze
