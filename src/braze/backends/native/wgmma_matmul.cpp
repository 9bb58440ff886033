// Schedules for matmul on Hopper.
#include <algorithm>
#include <array>
#include <cmath>

#include "braze/backends/codegen/functors.h"
#include "braze/backends/library_gemm.h"
#include "braze/backends/native/native.h"

namespace braze {
namespace {

constexpr int kStepDepth = 64;

struct Tiling {
  int consumers;
  int bands;  // of 64 rows, for each consumer
  int columns;
  bool takes_turns;
  int cluster;
  int split = 1;  // blocks that share K
  // It takes half the shared memory, so that it can start loading its weights beside the launch before it.
  bool leaves_room = false;

  int rows() const { return (takes_turns ? 1 : consumers) * bands * 64; }
  int64_t stage_bytes() const { return int64_t{2} * kStepDepth * (rows() + columns); }
};

constexpr auto kTilings = std::to_array<Tiling>({
    {2, 1, 256, false, 2},         {2, 1, 256, false, 1},         {2, 1, 192, false, 1},
    {3, 1, 128, false, 1},         {2, 1, 128, false, 1},         {2, 1, 64, false, 1},
    {1, 1, 64, false, 1},          {1, 1, 32, false, 1},          {2, 2, 128, true, 2},
    {2, 2, 128, true, 1},          {2, 3, 128, true, 2},          {2, 2, 192, true, 2},
    {1, 1, 64, false, 1, 1, true}, {1, 1, 32, false, 1, 1, true}, {1, 1, 64, false, 1, 4, true},
    {1, 1, 32, false, 1, 2, true}, {1, 1, 64, false, 1, 4},       {1, 1, 64, false, 1, 2},
    {1, 1, 32, false, 1, 2},       {1, 1, 32, false, 1, 4},       {2, 1, 128, false, 1, 2},
    {2, 1, 64, false, 1, 4},
});

TensorMap plain_map(const Region& region, const MatrixRef& matrix, Dim rows, int box_rows) {
  const bool is_batched = matrix.batch_stride != 0;
  return {matrix.data,
          region.matrix_type(),
          {region.depth(), rows, is_batched ? region.domain[0] : 1},
          {matrix.leading_stride, is_batched ? matrix.batch_stride : matrix.leading_stride},
          {kStepDepth, box_rows, 1},
          128};
}

// For a last tile that has fewer rows than the others.
TensorMap remainder_map(const Region& region, const MatrixRef& left, int tile_rows) {
  TensorMap map = plain_map(region, left, region.domain[1], tile_rows);
  map.box_rows = mod(region.domain[1], tile_rows);
  return map;
}

// Thread t of a quad accumulates rows 8j + 2t + i of a tile, and wants columns t * lanes + 2j + i.
TensorMap shuffled_map(const Region& region, const MatrixRef& matrix, int box_rows, int lanes) {
  const Dim row = matrix.leading_stride;
  return {matrix.data,
          region.matrix_type(),
          {region.depth(), 2, 4, lanes / 2, floor_div(region.columns(), int64_t{4} * lanes)},
          {row, row * lanes, row * 2, row * 4 * lanes},
          {kStepDepth, 2, 4, lanes / 2, box_rows / (4 * lanes)},
          128};
}

double estimate_us(const Region& region, const Workload& workload, const Tiling& tiling, Dim blocks) {
  // In cycles of one multiprocessor, which does 4,096 operations in each and gets about 50 bytes from a busy L2.
  constexpr double kCyclesPerMicrosecond = 1750;
  constexpr double kStepLatency = 220;
  const double area = tiling.rows() * tiling.columns;
  const double loaded = 2.0 * kStepDepth * (tiling.rows() + static_cast<double>(tiling.columns) / tiling.cluster);
  const double step =
      std::max({area * kStepDepth * 2 / 4096, loaded / 50 * occupancy(workload, blocks, 1), kStepLatency});
  const double products = step * std::ceil(workload(region.depth()) / (kStepDepth * tiling.split));
  const double points = area / region.products_per_point();
  const double epilogue = 200 + points / 128 * (4 + 1.5 * static_cast<double>(region.body.size()));
  const double waves = std::ceil(workload(blocks) / workload.target.sm_count);
  double cycles = tiling.takes_turns ? waves * products + 1.3 * epilogue : waves * (products + epilogue);
  cycles += tiling.cluster > 1 ? 2000 : tiling.split > 1 ? waves * (1200 + area / 8) : 0;
  // Sustained, a card runs at about two thirds of its peak, for want of power. Reading L2 takes some of that.
  const double power_share = 0.72 / (1 + loaded / area / 16);
  const double bound_us =
      workload.estimate_us(region.bytes(), 0.85, region.flops(), power_share * workload.target.tensor_flops) - 1;
  return std::max(bound_us, 1 + cycles / kCyclesPerMicrosecond) + cycles / kCyclesPerMicrosecond / 20;
}

Dim block_count(const Region& region, const Tiling& tiling) {
  return region.domain[0] * ceil_div(region.domain[1], int64_t{tiling.rows()} * tiling.cluster) * tiling.cluster *
         ceil_div(region.columns(), tiling.columns) * tiling.split;
}

Candidate wgmma_matmul(const Region& region, const Workload& workload, const Tiling& tiling, int lanes) {
  constexpr int64_t kMaxStages = 12;
  constexpr int64_t kOverheadBytes = 1024 + 16 * kMaxStages;
  const MatrixRef left = matrix_ref(region, 0);
  const MatrixRef right = matrix_ref(region, 1);
  const int64_t other_bytes = kOverheadBytes + (tiling.split > 1 ? int64_t{4} * tiling.rows() * tiling.columns : 0);
  const int64_t budget =
      tiling.leaves_room ? workload.target.shared_memory_bytes / 2 - 1024 : workload.target.shared_memory_bytes;
  const int64_t stages = std::min(kMaxStages, (budget - other_bytes) / tiling.stage_bytes());
  const int64_t shared_bytes = other_bytes + stages * tiling.stage_bytes();

  KernelWriter writer(region);
  write_pipelined_matmul(writer, lanes);
  writer.add_schedule("kConsumers", tiling.consumers);
  writer.add_schedule("kBands", tiling.bands);
  writer.add_schedule("kColumns", tiling.columns);
  writer.add_schedule("kTakesTurns", tiling.takes_turns ? 1 : 0);
  writer.add_schedule("kCluster", tiling.cluster);
  writer.add_schedule("kSplit", tiling.split);
  writer.add_schedule("kStages", stages);
  writer.add_schedule("kSharedBytes", shared_bytes);
  writer.add_schedule("kLeftIsBatched", left.batch_stride != 0 ? 1 : 0);
  writer.add_schedule("kRightIsBatched", right.batch_stride != 0 ? 1 : 0);
  writer.add_schedule("kRightIsWeight", region.buffers[right.data.buffer].is_weight ? 1 : 0);
  writer.add_schedule("kMaps", 3);
  writer.add_schedule("kResidentBlocks", tiling.leaves_room ? 2 : 1);
  writer.add_schedule("kWaitsItself", 1);

  const int box_columns = tiling.columns / tiling.cluster;
  const Dim blocks = block_count(region, tiling);
  KernelCall call{.blocks = blocks,
                  .threads = (tiling.consumers + 1) * kGroupThreads,
                  .scratch_bytes = shared_bytes,
                  .tensor_maps = {plain_map(region, left, region.domain[1], tiling.rows()),
                                  lanes > 2 ? shuffled_map(region, right, box_columns, lanes)
                                            : plain_map(region, right, region.columns(), box_columns),
                                  remainder_map(region, left, tiling.rows())},
                  .cluster = tiling.cluster * tiling.split,
                  .is_persistent = tiling.split == 1};
  if (region.buffers[right.data.buffer].is_weight) call.early_reads = {right.data.buffer};
  std::string variant = fmt::format("{}x{}", tiling.rows(), tiling.columns);
  if (tiling.takes_turns) variant += " in turns";
  if (tiling.cluster > 1) variant += ", paired";
  if (tiling.split > 1) variant += fmt::format(", K over {} blocks", tiling.split);
  if (tiling.leaves_room) variant += ", light";
  return native_candidate(writer, "wgmma_matmul", variant, std::move(call),
                          estimate_us(region, workload, tiling, blocks));
}

}  // namespace

std::vector<Candidate> native_wgmma_matmuls(const Region& region, const Workload& workload) {
  if (!workload.target.has_wgmma || !workload.target.has_tma || !suits_tensor_cores(region) ||
      !exact_div(region.columns(), 2))
    return {};
  // The shuffle takes all five axes of a tensor map, and whole quads of vectors.
  int lanes = std::max(2, matmul_lanes(region));
  while (lanes > 2 && (matrix_ref(region, 1).batch_stride != 0 || !exact_div(region.columns(), int64_t{4} * lanes)))
    lanes /= 2;
  std::vector<Candidate> candidates;
  for (const Tiling& tiling : kTilings) {
    // These are for work that doesn't fill the card.
    const bool is_for_little = tiling.split > 1 || tiling.leaves_room;
    if (is_for_little && workload(block_count(region, tiling)) > workload.target.sm_count) continue;
    candidates.push_back(wgmma_matmul(region, workload, tiling, lanes));
  }
  return candidates;
}

}  // namespace braze
