// Several regions in one launch. The generated region hands each task to a member's skeleton.
#pragma once

#include "braze/backends/cpu/kernels/pointwise.h"
#include "braze/backends/cpu/kernels/rows.h"
// After the platform's types.
#include "braze/backends/codegen/kernels/place.h"

namespace braze {

// Its tables may be long, so this region isn't copied.
template <CpuHorizontalConfig C, class Region>
BRAZE_FN void skeleton(const Region& region, i64 task) {
  region(task);
}

}  // namespace braze
