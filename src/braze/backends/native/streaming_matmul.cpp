// Schedules for matmuls of up to eight rows.
#include <algorithm>
#include <bit>
#include <cmath>
#include <set>

#include "braze/backends/codegen/functors.h"
#include "braze/backends/codegen/program_printer.h"
#include "braze/backends/library_gemm.h"
#include "braze/backends/native/native.h"
#include "braze/backends/native/packed_bytes.h"

namespace braze {
namespace {

constexpr int kMaxRows = 8;

// How far a block's loads run ahead of its products, and how much it asks for before its rows, which queue behind that.
struct Lead {
  int64_t bytes;
  int64_t early_bytes;
  std::string_view name;
};
constexpr Lead kShortLead{52 << 10, 18 << 10, ", rows first"};
constexpr Lead kUsualLead{68 << 10, 68 << 10, ""};
constexpr Lead kLongLead{100 << 10, 100 << 10, ", deep"};

struct Tiling {
  int rows;
  int tiles;   // of channels
  int strips;  // in the largest of them
  int warps;
  int split;  // blocks that share K
  // Each multiprocessor gets two blocks. Otherwise a block keeps it to itself: a launch that starts early puts its
  // blocks wherever there is room, and two on one multiprocessor would leave another idle.
  bool is_paired;
  Lead lead;

  Dim blocks(const Region& region) const { return ceil_div(region.domain[1], rows) * tiles * split; }
};

// As kernels/weight_streams.cuh has them.
struct Stream {
  int64_t depth;
  int64_t unit_bytes;
  int64_t slices;

  explicit Stream(const Region& region)
      : depth(region.packed() ? kSlabDepth : 64),
        unit_bytes(region.packed() ? strip_bytes(region.packed()->format, depth) : 2 * depth * kStripChannels),
        slices(ceil_div(region.depth(), depth).value()) {}

  int64_t turns(const Tiling& tiling) const { return (slices - 1) / (int64_t{tiling.warps} * tiling.split) + 1; }
};

double estimate_us(const Region& region, const Workload& workload, const Tiling& tiling) {
  const Stream stream(region);
  const Target& target = workload.target;
  const double blocks = workload(tiling.blocks(region));
  const double blocks_each = std::ceil(blocks / target.sm_count);
  const auto units = static_cast<double>(stream.turns(tiling) * tiling.strips * tiling.warps);
  // A multiprocessor can draw about half as much again as its share of the bandwidth.
  const double loading_us = 1e6 * blocks_each * units * static_cast<double>(stream.unit_bytes) /
                            (1.5 * target.bytes_per_second / target.sm_count);
  const double staging_us =
      blocks_each * tiling.rows * workload(region.depth()) * (region.prologue() == nullptr ? 2 : 6) / 6e4;
  return std::max(workload.estimate_us(region.bytes(), 0.9), 2 + loading_us) + loading_us / 10 + staging_us +
         (tiling.split > 1 ? 0.8 : 0) + (tiling.is_paired ? 0.5 : 0);
}

// Returns the buffers that it reads before it waits.
std::vector<int> write_staging(KernelWriter& writer, int threads_per_row) {
  constexpr int64_t kMaxSlots = 4;
  const Region& region = writer.region();
  writer.add_schedule("kThreadsPerRow", threads_per_row);
  if (region.prologue() == nullptr) return {};
  const Region& rows = *region.prologue();
  const int lanes = widest_vector(rows.body, rows.domain[1]);
  const int64_t needed = ceil_div(region.depth(), int64_t{lanes} * threads_per_row).value();
  const int slots = needed <= kMaxSlots ? static_cast<int>(needed) : 0;
  writer.add_schedule("kSlots", slots);
  return write_prologue(writer, rows, lanes, slots);
}

std::optional<Candidate> streaming_matmul(const Region& region, const Workload& workload, const Tiling& tiling) {
  constexpr int64_t kStaticBytes = 1024;  // the prologue's folds take some
  const Stream stream(region);
  const int64_t most = workload.target.shared_memory_bytes;
  const int64_t row_bytes = 2 * (stream.slices * stream.depth + 8) * tiling.rows;
  const int64_t budget = (tiling.is_paired ? most / 2 - 1024 : most) - kStaticBytes - row_bytes;
  const int64_t for_sums = int64_t{4} * tiling.rows * tiling.strips * kStripChannels / stream.unit_bytes + 1;
  const int64_t least = std::max<int64_t>(for_sums, 3);
  const int64_t round_bytes = tiling.warps * stream.unit_bytes;
  const int64_t useful =
      std::max(least, std::min(stream.turns(tiling) * tiling.strips, tiling.lead.bytes / round_bytes) + 1);
  const int64_t ring_units = std::min(useful, budget / round_bytes);
  if (ring_units < least) return std::nullopt;
  const int64_t shared_bytes = std::max(row_bytes + ring_units * round_bytes, tiling.is_paired ? 0 : most / 2);

  KernelWriter writer(region);
  write_pipelined_matmul(writer, matmul_lanes(region, 2));
  std::vector<int> early_reads = write_staging(writer, tiling.warps * kWarp / tiling.rows);
  std::ranges::copy(right_buffers(region), std::back_inserter(early_reads));
  writer.add_schedule("kRows", tiling.rows);
  writer.add_schedule("kStrips", tiling.strips);
  writer.add_schedule("kSplit", tiling.split);
  writer.add_schedule("kSlices", stream.slices);
  writer.add_schedule("kRingUnits", ring_units);
  writer.add_schedule("kEarlyUnits", std::clamp<int64_t>(tiling.lead.early_bytes / round_bytes, 1, ring_units - 1));
  writer.add_schedule("kChannelTiles", tiling.tiles);
  writer.add_schedule("kSharedBytes", shared_bytes);
  writer.add_schedule("kResidentBlocks", tiling.is_paired ? 2 : 1);
  writer.add_schedule("kWaitsItself", 1);
  std::string variant = fmt::format("{}x{}, {} warps", tiling.rows, tiling.strips * kStripChannels, tiling.warps);
  if (tiling.split > 1) variant += fmt::format(", K over {} blocks", tiling.split);
  if (tiling.is_paired) variant += ", two to a multiprocessor";
  variant += tiling.lead.name;
  return native_candidate(writer, "streaming_matmul", variant,
                          {.blocks = tiling.blocks(region),
                           .threads = tiling.warps * kWarp,
                           .scratch_bytes = shared_bytes,
                           .cluster = tiling.split,
                           .early_reads = std::move(early_reads)},
                          estimate_us(region, workload, tiling));
}

bool can_stream(const Region& region) {
  if (region.packed()) return suits_packed_kernels(region);
  return suits_tensor_cores(region) && region.buffers[region.matmul().right.buffer].is_weight &&
         region.domain[0] == 1 && region.depth().is_constant() && region.columns().is_constant() &&
         exact_div(region.depth(), 8);
}

}  // namespace

std::vector<Candidate> native_streaming_matmuls(const Region& region, const Workload& workload) {
  constexpr int64_t kMaxStrips = 16;
  const auto rows = static_cast<int64_t>(workload(region.domain[1]));
  if (rows > kMaxRows || !can_stream(region)) return {};
  const auto tile_rows = static_cast<int>(std::bit_ceil(static_cast<uint64_t>(rows)));
  const int64_t all_strips = ceil_div(region.columns(), kStripChannels).value();
  const int64_t multiprocessors = workload.target.sm_count;
  const bool has_clusters = workload.target.has_clusters;

  // As many strips as give every multiprocessor the same number of blocks.
  std::set<std::pair<int, int>> shares;
  const int64_t waves = (all_strips - 1) / (multiprocessors * kMaxStrips) + 1;
  for (const int64_t blocks : {waves * multiprocessors, 2 * waves * multiprocessors}) {
    shares.emplace(std::min(all_strips, blocks), 1);
  }
  for (int split = 2; has_clusters && split <= 4 && all_strips * split <= multiprocessors; split *= 2) {
    if (Stream(region).slices >= int64_t{8} * split) shares.emplace(all_strips, split);
  }
  std::vector<Candidate> candidates;
  for (const auto& [tiles, split] : shares) {
    const auto strips = static_cast<int>((all_strips - 1) / tiles + 1);
    const bool is_short = Stream(region).slices * Stream(region).unit_bytes * strips < 2 * kLongLead.bytes * split;
    const bool is_paired = tiles > multiprocessors * waves;
    for (const int warps : {16, 8}) {
      // A thread of 16 warps has 128 registers, or 64 beside another block.
      const int most_strips = is_paired ? 2 : tile_rows > 1 ? 6 : 11;
      if (warps == 16 && (Stream(region).slices < int64_t{16} * split || strips > most_strips)) continue;
      for (const Lead& lead : {kUsualLead, is_short ? kShortLead : kLongLead}) {
        auto candidate = streaming_matmul(region, workload, {tile_rows, tiles, strips, warps, split, is_paired, lead});
        if (candidate) candidates.push_back(std::move(*candidate));
      }
    }
  }
  return candidates;
}

}  // namespace braze
