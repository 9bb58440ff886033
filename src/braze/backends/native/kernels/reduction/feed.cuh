// A step's inputs: a block to a sequence.
#pragma once

#include "braze/backends/native/kernels/common/platform.cuh"
#include "braze/backends/native/kernels/reduction/configs.h"
// After the platform.
#include "braze/backends/codegen/kernels/feed.h"

namespace braze {

template <FeedConfig C, class Region>
BRAZE_FN void skeleton(const Region& region) {
  feed_sequence(region, blockIdx.x, threadIdx.x, C.launch().threads);
}

}  // namespace braze
