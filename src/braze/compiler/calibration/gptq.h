// Rounds a weight so that its outputs change least: GPTQ (Frantar et al., 2022) on fixed groups.
//
// With X the inputs that the quantized model gives the layer, D what its float outputs would then still lack, and
// E = W - Q, the error is |D + X E^T|^2. That is |E L + D^T X L^-T|^2 and a constant, where L L^T = X^T X. L is
// triangular, so the columns of Q are chosen from last to first, each cancelling what the others have left.
#pragma once

#include "braze/compiler/calibration/cholesky.h"
#include "braze/compiler/calibration/rounding.h"

namespace braze {

class Gptq {
 public:
  // `hessian` is X^T X, f32[K, K], over so many rows.
  Gptq(const DeviceTensor& hessian, int64_t rows, Algebra& algebra);

  // Of a unit of squared error in each column, once the others have made up for it.
  std::span<const float> costs() const { return costs_; }

  // What to multiply each column of the weights, f32[N, K], by: AWQ's scales, in closed form. A column that matters
  // more gets finer steps. None is below 1, so no activation grows when it is divided by its own.
  std::vector<float> column_factors(const DeviceTensor& weights) const;

  // Adds the codes of the weights, times the factors, to `grids`. `drift` is D^T X, in the weights' shape.
  Rounding round(Rounding grids, const DeviceTensor& weights, const std::optional<DeviceTensor>& drift,
                 std::span<const float> factors) const;

 private:
  Gptq(const DeviceTensor& hessian, const Tensor& diagonal, int64_t rows, Algebra& algebra);

  Algebra& algebra_;
  std::vector<int64_t> order_;  // the columns, the least important first
  DeviceTensor device_order_;
  Cholesky factor_;  // in that order
  std::vector<float> costs_;
};

}  // namespace braze
