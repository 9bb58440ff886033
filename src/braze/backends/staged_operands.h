// Fast GEMMs need each operand's lines aligned to 16 bytes, and most need K contiguous too. An operand that isn't so is
// first copied to a workspace, which takes little beside the products.
#pragma once

#include "braze/backends/backend.h"

namespace braze {

bool has_aligned_lines(const MatrixRef& matrix, DType dtype);

// TMA takes such an operand, but loads it at a quarter of the speed. So a copy of the left one is a candidate too.
bool straddles_sectors(const Region& region, size_t operand);

// The backend's candidates for the matmul on such copies, each after the launches that make them. None if it needs
// none.
std::vector<Candidate> with_staged_operands(const Backend& backend, const Region& region, const Workload& workload);

}  // namespace braze
