// Schedules for matmul.
#include <algorithm>

#include "braze/backends/codegen/functors.h"
#include "braze/backends/library_gemm.h"
#include "braze/backends/native/native.h"

namespace braze {
namespace {

Candidate plain_matmul(const Region& region, const Workload& workload) {
  constexpr int kTile = 64;
  constexpr int kThreadSide = 4;
  KernelWriter writer(region);
  write_matmul(writer, matmul_lanes(region, kThreadSide));
  writer.add_schedule("kTile", kTile);
  const Dim blocks = region.domain[0] * ceil_div(region.domain[1], kTile) * ceil_div(region.columns(), kTile);
  const double rate = 0.3 * workload.target.f32_flops * occupancy(workload, blocks, 2);
  return native_candidate(writer, "plain_matmul", "",
                          {.blocks = blocks, .threads = kTile * kTile / (kThreadSide * kThreadSide)},
                          workload.estimate_us(region.bytes(), 0.5, blocks * 2 * kTile * kTile * region.depth(), rate));
}

bool has_aligned_lines(const MatrixRef& matrix) {
  return exact_div(matrix.data.offset, 16) && exact_div(matrix.leading_stride, 8) && exact_div(matrix.batch_stride, 8);
}

bool has_suitable_left(const Region& region) {
  const MatrixRef left = matrix_ref(region, 0);
  return is_half(region.matrix_type()) && has_depth(region) && !left.column_major && has_aligned_lines(left);
}

}  // namespace

bool suits_tensor_cores(const Region& region) {
  if (region.packed() || !has_suitable_left(region)) return false;
  const MatrixRef right = matrix_ref(region, 1);
  return right.column_major && has_aligned_lines(right);
}

bool suits_packed_kernels(const Region& region) {
  return region.packed() && has_suitable_left(region) && exact_div(region.depth(), 8);
}

std::vector<Candidate> native_matmuls(const Region& region, const Workload& workload) {
  if (region.prologue() != nullptr) return native_streaming_matmuls(region, workload);
  std::vector<Candidate> candidates{plain_matmul(region, workload)};
  for (const auto propose : {native_streaming_matmuls, native_few_rows_matmuls, native_wgmma_matmuls,
                             native_mma_packed_matmuls, native_wgmma_packed_matmuls}) {
    std::ranges::move(propose(region, workload), std::back_inserter(candidates));
  }
  return candidates;
}

}  // namespace braze
