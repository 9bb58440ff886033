#pragma once

#include "braze/backends/cpu/kernels/platform.h"

namespace braze {

template <class Schedule, class Region>
BRAZE_FN void pointwise(const Region region, i64 task) {
  const i64 first = task * Schedule::kVectorsPerTask;
  const i64 end = op::min(first + Schedule::kVectorsPerTask, region.vectors());
  for (i64 vector = first; vector < end; ++vector) region(vector);
}

}  // namespace braze
