// What the backends that call a library's GEMM share: its operands, and a pointwise launch for whatever part of the
// region's body the library can't do.
#pragma once

#include <optional>
#include <vector>

#include "braze/backends/backend.h"

namespace braze {

// The left or right operand of a matmul region.
MatrixRef matrix_ref(const Region& region, size_t operand);

// A row-major [batch, M, N] that a load or store of the region's body addresses, if it is one.
std::optional<MatrixRef> tile_ref(const Region& region, int buffer, Dim offset);
// The [N] that a load addresses, if it depends on the column alone.
std::optional<BufferRef> row_ref(const Region& region, const Load& load);

// Whether an empty sum, which libraries refuse, can only come with an empty result.
bool has_depth(const Region& region);

// The instruction that is the product, in a body with one for each point.
int accumulator_of(const ScalarProgram& body);
// For each instruction, those that use it.
std::vector<std::vector<int>> users_of(const ScalarProgram& program);

// Where a GEMM that computes the body up to `value` writes it, in `dtype`: to a buffer that the region stores it in
// anyway, or else to a new workspace of `candidate`. If that leaves work, `tail` does it.
struct Handover {
  MatrixRef result;
  std::vector<int> instructions;  // that the GEMM performs
  std::optional<Candidate> tail;
};
Handover hand_over(const Region& region, const Workload& workload, int value, DType dtype, Candidate& candidate);

// For a region with several products for each point, which no library's epilogue can combine: the candidates that
// `propose` has for the bare products, each followed by the whole body as a tail.
std::vector<Candidate> products_and_tail(const Region& region, const Workload& workload,
                                         decltype(Backend::propose) propose);

}  // namespace braze
