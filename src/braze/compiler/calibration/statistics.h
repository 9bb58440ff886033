// The two products over the samples that GPTQ needs for a site. gptq.h has their meaning.
#pragma once

#include "braze/compiler/calibration/sites.h"
#include "braze/compiler/calibration/staged_run.h"

namespace braze {

struct Statistics {
  Tensor hessian;  // f32[K, K]
  Tensor drift;    // f32[N, K]
  int64_t rows = 0;
};

// Advances both runs to the site, and `floats` past it. `weights` is f32[N, K], those of all its matmuls.
Statistics gather_statistics(const Site& site, const Tensor& weights, StagedRun& floats, StagedRun& quantized,
                             LocalDevice& device);

// Of one group of a grouped matmul, on the host and with no drift. `inputs` and `ends` have a tensor for each batch.
Statistics group_statistics(const Site& site, std::span<const Tensor> inputs, std::span<const Tensor> ends,
                            int64_t group);

// The floating-point operations that this takes for each row.
double statistics_flops(const Site& site);

}  // namespace braze
