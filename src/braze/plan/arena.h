// Where a bucket's intermediate tensors lie in one block of memory, at one shape.
#pragma once

#include <cstdint>
#include <vector>

#include "braze/plan/plan.h"

namespace braze {

struct ArenaLayout {
  std::vector<int64_t> offsets;  // for each of the bucket's buffers; 0 for one that takes no room in the arena
  int64_t bytes = 0;
};

// A buffer lives from the first launch that touches it to the last, both included, and shares no byte with another
// that is live then. Takes O(n log n) time.
ArenaLayout plan_arena(const Bucket& bucket, const SymbolValues& symbols);

int64_t byte_size(const TensorType& type, const SymbolValues& symbols);

}  // namespace braze
