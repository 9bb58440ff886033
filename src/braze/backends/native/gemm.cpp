#include "braze/backends/native/gemm.h"

#include <algorithm>

#include "braze/backends/codegen/functors.h"
#include "braze/backends/library_gemm.h"

namespace braze {
namespace {

Candidate plain_gemm(const Region& region, const Workload& workload) {
  constexpr int kTile = 64;
  KernelWriter writer(region);
  write_matmul(writer, matmul_lanes(region, PlainGemmConfig::kThreadSide));
  const Dim blocks = block_count(region, {.rows = kTile, .columns = kTile});
  const double rate = 0.3 * workload.target.f32_flops * occupancy(workload, blocks, 2);
  return native_candidate(writer, PlainGemmConfig{kTile}, "", {.blocks = blocks},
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

bool suits_dense_loaders(const Region& region) {
  if (region.packed() || !has_suitable_left(region)) return false;
  const MatrixRef right = matrix_ref(region, 1);
  return right.column_major && has_aligned_lines(right);
}

bool suits_packed_loaders(const Region& region) {
  return region.packed() && has_suitable_left(region) && exact_div(region.depth(), 8);
}

PackedFormat packed_format(const Region& region) {
  const PackedWeight& packed = *region.packed();
  const int64_t zero_bytes = packed.zeros < 0 ? 0 : size_of(region.buffers[packed.zeros].type.dtype);
  return {packed.format.bits, packed.format.group, static_cast<int>(zero_bytes)};
}

std::vector<int> right_weights(const Region& region) {
  const int right = region.matmul().right.buffer;
  const PackedWeight* packed = region.packed();
  if (packed == nullptr) return region.buffers[right].is_weight ? std::vector{right} : std::vector<int>();
  return packed->zeros < 0 ? std::vector{right, packed->scales} : std::vector{right, packed->scales, packed->zeros};
}

Dim block_count(const Region& region, const TileGrid& grid) {
  return region.domain[0] * ceil_div(region.domain[1], int64_t{grid.rows} * grid.cluster_rows) *
         ceil_div(region.columns(), int64_t{grid.columns} * grid.cluster_columns) * grid.cluster();
}

std::string split_k_name(int blocks) { return blocks > 1 ? fmt::format(", K over {} blocks", blocks) : ""; }

std::vector<Candidate> native_matmuls(const Region& region, const Workload& workload) {
  if (region.prologue() != nullptr) return native_gemvs(region, workload);
  std::vector<Candidate> candidates{plain_gemm(region, workload)};
  for (const auto propose : {native_gemvs, native_mma_gemms, native_wgmma_gemms}) {
    std::ranges::move(propose(region, workload), std::back_inserter(candidates));
  }
  return candidates;
}

}  // namespace braze
