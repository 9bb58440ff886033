// Schedules for matmul.
#include <algorithm>

#include "braze/backends/codegen/functors.h"
#include "braze/backends/codegen/program_printer.h"
#include "braze/backends/library_gemm.h"
#include "braze/backends/native/native.h"

namespace braze {
namespace {

Candidate plain_matmul(const Region& region, const Workload& workload) {
  constexpr int kTile = 64;
  constexpr int kThreadSide = 4;
  KernelWriter writer(region);
  write_matmul(writer, widest_vector(region.body, region.domain[2], kThreadSide));
  writer.add_schedule("kTile", kTile);
  const Dim blocks = region.domain[0] * ceil_div(region.domain[1], kTile) * ceil_div(region.domain[2], kTile);
  const double rate = 0.3 * workload.target.f32_flops * occupancy(workload, blocks, 2);
  return native_candidate(writer, "plain_matmul", "",
                          {.blocks = blocks, .threads = kTile * kTile / (kThreadSide * kThreadSide)},
                          workload.estimate_us(region.bytes(), 0.5, blocks * 2 * kTile * kTile * region.depth, rate));
}

}  // namespace

bool suits_tensor_cores(const Region& region) {
  const auto is_aligned = [](const MatrixRef& matrix) {
    return exact_div(matrix.data.offset, 16) && exact_div(matrix.leading_stride, 8) &&
           exact_div(matrix.batch_stride, 8);
  };
  const MatrixRef left = matrix_ref(region, 0);
  const MatrixRef right = matrix_ref(region, 1);
  return is_half(region.matrix_type()) && has_depth(region) && !left.column_major && right.column_major &&
         is_aligned(left) && is_aligned(right);
}

std::vector<Candidate> native_matmuls(const Region& region, const Workload& workload) {
  std::vector<Candidate> candidates{plain_matmul(region, workload)};
  std::ranges::move(native_few_rows_matmuls(region, workload), std::back_inserter(candidates));
  std::ranges::move(native_wgmma_matmuls(region, workload), std::back_inserter(candidates));
  return candidates;
}

}  // namespace braze
