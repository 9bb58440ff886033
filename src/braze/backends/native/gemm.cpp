#include "braze/backends/native/gemm.h"

#include <algorithm>
#include <cmath>

#include "braze/backends/codegen/functors.h"
#include "braze/backends/library_gemm.h"
#include "braze/backends/staged_operands.h"

namespace braze {
namespace {

Candidate plain_gemm(const Region& region, const Workload& workload) {
  constexpr int kTile = 64;
  KernelWriter writer(region);
  write_matmul(writer, matmul_lanes(region, PlainGemmConfig::kThreadSide));
  const Dim blocks = region.domain[0] * row_slots(region, kTile) * ceil_div(region.columns(), kTile);
  const double rate = 0.3 * workload.target.f32_flops * occupancy(workload, blocks, 2);
  return native_candidate(writer, PlainGemmConfig{kTile}, "", {.blocks = blocks},
                          workload.estimate_us(region.bytes(), 0.5, blocks * 2 * kTile * kTile * region.depth(), rate));
}

bool has_suitable_layout(const Region& region) {
  const auto suits = [&](size_t operand) {
    const MatrixRef matrix = matrix_ref(region, operand);
    return matrix.column_major == (operand == 1) && has_aligned_lines(matrix, region.matrix_type());
  };
  // A group starts where a strip does, and a block has a table of the groups.
  constexpr int64_t kMostGroups = 1024;
  if (region.is_grouped() && (!exact_div(region.columns(), kStripChannels) || region.matmul().groups > kMostGroups))
    return false;
  return has_depth(region) && suits(0) && (region.packed() != nullptr || suits(1));
}

// The 16-bit matmul that moves the same bytes and takes as many instructions. multiply_in_fp8 leaves K contiguous.
Region in_pairs(Region region) {
  MatMul& matmul = region.matmul();
  for (Dim* dim :
       {&matmul.depth, &matmul.left.base, &matmul.left.row_stride, &matmul.right.base, &matmul.right.column_stride})
    *dim = floor_div(*dim, 2);
  for (const int buffer : {matmul.left.buffer, matmul.right.buffer}) {
    TensorType& type = region.buffers[buffer].type;
    type = {DType::kBF16, {floor_div(product(type.shape), 2)}};
  }
  matmul.has_fp8_pairs = true;
  return region;
}

}  // namespace

bool suits_dense_loaders(const Region& region) {
  return is_half(region.matrix_type()) && region.packed() == nullptr && has_suitable_layout(region);
}

bool suits_packed_loaders(const Region& region) {
  return is_half(region.matrix_type()) && region.packed() != nullptr && has_suitable_layout(region) &&
         exact_div(region.depth(), 8);
}

bool suits_f32_loader(const Region& region) {
  // A shorter sum gains nothing, and a lone product, such as RoPE's angle, should be rounded as IEEE rounds it.
  constexpr int64_t kLeastDepth = 16;
  return region.matrix_type() == DType::kF32 && !region.is_grouped() && region.depth().bounds().max >= kLeastDepth &&
         has_suitable_layout(region);
}

PackedFormat packed_format(const Region& region) {
  const PackedWeight& packed = *region.packed();
  const auto bytes = [&](int buffer) {
    return buffer < 0 ? 0 : static_cast<int>(size_of(region.buffers[buffer].type.dtype));
  };
  return {packed.format.bits, packed.format.group, bytes(packed.scales), bytes(packed.zeros)};
}

std::vector<int> right_weights(const Region& region) {
  const int right = region.matmul().right.buffer;
  const PackedWeight* packed = region.packed();
  if (packed == nullptr) return region.buffers[right].is_weight ? std::vector{right} : std::vector<int>();
  return packed->zeros < 0 ? std::vector{right, packed->scales} : std::vector{right, packed->scales, packed->zeros};
}

double rows_to_tile(const Region& region, const Workload& workload) {
  constexpr double kSkew = 1.5;
  const double rows = workload(region.domain[1]);
  if (!region.is_grouped()) return rows;
  return std::min(rows, std::ceil(kSkew * rows / static_cast<double>(region.matmul().groups)));
}

Dim block_count(const Region& region, const TileGrid& grid) {
  const Dim slots = row_slots(region, int64_t{grid.rows} * grid.cluster_rows);
  return region.domain[0] * (region.is_grouped() ? min(slots, region.domain[1]) : slots) *
         ceil_div(region.columns(), grid.columns) * grid.cluster();
}

// A cluster stays within one GPC, so large ones leave some SMs idle.
double waves_of(const Region& region, const Workload& workload, const TileGrid& grid) {
  return std::ceil(workload(block_count(region, grid)) / (workload.target.sm_count * (grid.split_k > 2 ? 0.91 : 1)));
}

std::string split_k_name(int blocks) { return blocks > 1 ? fmt::format(", K over {} blocks", blocks) : ""; }

std::vector<Candidate> native_matmuls(const Region& region, const Workload& workload) {
  if (region.prologue() != nullptr) return native_gemvs(region, workload);
  std::vector<Candidate> candidates{plain_gemm(region, workload)};
  const bool is_fp8 = region.matrix_type() == DType::kE4M3 && has_suitable_layout(region);
  const Region posed = is_fp8 ? in_pairs(region) : region;
  for (const auto propose : {native_gemvs, native_mma_gemms, native_wgmma_gemms})
    std::ranges::move(propose(posed, workload), std::back_inserter(candidates));
  for (Candidate& candidate : candidates) candidate.launches.front().flops = region.flops();
  return candidates;
}

}  // namespace braze
