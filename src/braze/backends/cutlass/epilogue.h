// The part of a matmul region's body that a CUTLASS kernel finishes, as a function of one accumulated element.
#pragma once

#include <string>
#include <vector>

#include "braze/backends/library_gemm.h"

namespace braze {

// Whether a matrix can be moved 16 bytes at a time, given how many elements lie side by side.
bool is_aligned(const MatrixRef& matrix, Dim contiguous, DType dtype);

struct EpilogueInput {
  // What it holds for each batch: [1], [N], [M, 1] or [M, N].
  enum class Extent : uint8_t { kScalar, kRow, kColumn, kTile };
  Extent extent = Extent::kScalar;
  DType dtype = DType::kF32;
  MatrixRef place;
};

struct Epilogue {
  int value = 0;  // the last instruction of the body that it computes
  DType result_type = DType::kF32;
  std::vector<EpilogueInput> inputs;
  // `Result`, `Inputs` and `finish`, for the generated struct. They name no buffer and no size.
  std::string members;
  double instructions = 0;  // about how many an element takes
};

// The longest epilogue that leaves the rest of the body in no need of the accumulator.
Epilogue longest_epilogue(const Region& region);

}  // namespace braze
