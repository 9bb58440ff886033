// Paged attention in two launches. The first adds the new keys and values to the cache and stores the queries, and
// then any attention kernel can do the rest.
#pragma once

#include "braze/backends/backend.h"

namespace braze {

// Each candidate of `propose`, after that launch. It is given the region with one more buffer, for the queries.
std::vector<Candidate> attend_after_append(Region region, const Workload& workload, decltype(Backend::propose) propose);

}  // namespace braze
