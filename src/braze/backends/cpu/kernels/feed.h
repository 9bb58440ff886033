// A step's inputs: a task to a sequence.
#pragma once

#include "braze/backends/cpu/kernels/platform.h"
// After the platform.
#include "braze/backends/codegen/kernels/feed.h"

namespace braze {

template <CpuFeedConfig C, class Region>
BRAZE_FN void skeleton(const Region region, i64 sequence) {
  feed_sequence(region, sequence, 0, 1);
}

}  // namespace braze
