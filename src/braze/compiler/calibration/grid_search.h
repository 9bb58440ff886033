// Chooses the scale and zero point of each group of a weight, before its codes are.
#pragma once

#include "braze/compiler/calibration/rounding.h"
#include "braze/support/parallel.h"

namespace braze {

// For the weights, f32[N, K], times each column's factor. `costs` are of a unit of squared error in each column of the
// weights. The result has no codes yet.
Rounding search_grids(const Tensor& weights, std::span<const float> factors, std::span<const float> costs,
                      const QuantizeMode& mode, DType activations, std::string_view name, ThreadPool& pool);

}  // namespace braze
