// The tiles that CUTLASS's kernels are offered in, and how long each should take.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "braze/backends/backend.h"

namespace braze {

struct GemmSchedule {
  std::string name;
  std::string_view header;  // in kernels/. It defines `Skeleton`
  std::string constants;    // the members of the generated `Schedule`
  double compute_us = 0;    // for the products and the epilogue, if memory keeps up
  int build_seconds = 0;
};

// Those that the target can run. An element's epilogue takes about `epilogue_instructions`.
std::vector<GemmSchedule> gemm_schedules(const Region& region, const Workload& workload, double epilogue_instructions);

}  // namespace braze
