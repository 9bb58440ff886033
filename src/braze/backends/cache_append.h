// Cached attention in two launches. The first adds the new keys and values to the cache and stores the queries, and
// then any attention kernel can do the rest.
#pragma once

#include "braze/backends/backend.h"

namespace braze {

// The region with one more buffer, for the queries.
Region with_stored_queries(Region region);

// `attention` is a candidate for `attended`, which with_stored_queries made.
void prepend_append(Candidate& attention, const Region& attended, const Workload& workload);

}  // namespace braze
