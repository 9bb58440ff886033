// A quantized weight whose codes are held, and no recipe: calibration's can't be made again cheaply.
#pragma once

#include <span>

#include "braze/passes/quantize_matrix.h"

namespace braze {

struct Rounding {
  WeightFormat format;
  int64_t depth = 0;
  Tensor codes;   // u8[N, K], or of 4 bits [N, ceil(K / 2)] with the even columns low
  Tensor scales;  // [N, G]
  Tensor zeros;   // u8[N, G]
  double error = 0;

  Tensor plain_codes() const;
  // [N, K], with each column divided by its factor, if there are any.
  Tensor dequantized(DType dtype, int threads, std::span<const float> factors = {}) const;
};

// `name` is the weight's in the model.
QuantizedMatrix matrix_of(const Rounding& rounding, const std::string& name);
Rounding rounding_of(const QuantizedMatrix& weight);

// u8[N, K] as Rounding::codes has them.
Tensor compact_codes(const Tensor& plain, int bits);

}  // namespace braze
