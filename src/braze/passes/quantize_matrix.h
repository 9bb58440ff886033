// Rounds one matrix of floats to codes. docs/internals/frontends.md has the formulas.
#pragma once

#include <array>
#include <compare>
#include <string_view>

#include "braze/graph/constant.h"
#include "braze/graph/weight_format.h"

namespace braze {

struct QuantizeMode {
  std::string_view name;
  int bits = 4;
  int64_t group = 0;  // with zero points. 0: the whole channel, and symmetric
  bool is_float = false;
};

constexpr auto kQuantizeModes = std::to_array<QuantizeMode>({
    {"int4", 4, 128},
    {"int4-g32", 4, 32},
    {"int4-g64", 4, 64},
    {"int4-channel", 4, 0},
    {"int8", 8, 0},
    {"fp8", 8, 0, true},
});
// For an embedding table, and for what calibration finds too sensitive for 4 bits.
constexpr QuantizeMode kInt8Mode = kQuantizeModes[4];

// [channels, depth] elements of `data`, which is f16, bf16 or f32. They are read where they lie, however transposed.
struct FloatMatrix {
  ConstantPtr data;
  int64_t channels = 0;
  int64_t depth = 0;
  int64_t start = 0;
  int64_t channel_stride = 0;
  int64_t depth_stride = 0;
  auto operator<=>(const FloatMatrix&) const = default;
};

// f32[channels, depth]
Tensor widened(const FloatMatrix& matrix, int threads);

// The operands of a DequantizeOp. The scales and zeros are held in memory, and the codes are a recipe.
struct QuantizedMatrix {
  WeightFormat format;
  ConstantPtr codes;
  ConstantPtr scales;
  ConstantPtr zeros;  // null if the format has none
  double error = 0;   // the RMS of the change, over that of the matrix
};

// For a matmul whose activations are of the given type. An element that isn't finite in it is an Error.
QuantizedMatrix quantize_matrix(const FloatMatrix& matrix, const QuantizeMode& mode, DType activations, int threads);

// What the codes of quantize_matrix stand for, as [channels, depth] of `dtype`. The mode is one of integers.
Tensor nearest_values(const FloatMatrix& matrix, const QuantizeMode& mode, DType activations, DType dtype, int threads);

}  // namespace braze
