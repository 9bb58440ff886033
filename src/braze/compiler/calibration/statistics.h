// The two products over the samples that GPTQ needs for a site. gptq.h has their meaning.
#pragma once

#include "braze/compiler/calibration/algebra.h"
#include "braze/compiler/calibration/sites.h"
#include "braze/compiler/calibration/staged_run.h"

namespace braze {

struct Statistics {
  DeviceTensor hessian;  // f32[K, K]
  DeviceTensor drift;    // f32[N, K]
  int64_t rows = 0;
};

// Advances both runs to the site, and `floats` past it. `weights` is f32[N, K], those of all its matmuls.
Statistics gather_statistics(const Site& site, const DeviceTensor& weights, StagedRun& floats, StagedRun& quantized,
                             Algebra& algebra);

// Of each group of a grouped matmul, with no drift.
class GroupStatistics {
 public:
  // Advances `run` to the site.
  GroupStatistics(const Site& site, StagedRun& run, Algebra& algebra);

  int64_t groups() const { return std::ssize(members_); }
  Statistics of(int64_t group);

 private:
  const Site& site_;
  Algebra& algebra_;
  DeviceFunction hessian_;
  std::vector<std::vector<int64_t>> members_;  // each group's rows
  DeviceTensor rows_;
};

// The floating-point operations that this takes for each row.
double statistics_flops(const Site& site);

}  // namespace braze
