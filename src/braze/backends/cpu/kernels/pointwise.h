#pragma once

#include "braze/backends/cpu/kernels/platform.h"

namespace braze {

template <CpuPointwiseConfig C, class Region>
BRAZE_FN void skeleton(const Region region, i64 task) {
  const i64 first = task * C.task_vectors;
  const i64 end = op::min(first + C.task_vectors, region.vectors());
  for (i64 vector = first; vector < end; ++vector) region(vector);
}

}  // namespace braze
