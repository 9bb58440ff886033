// Schedules for attention.
#include <algorithm>

#include "braze/backends/codegen/functors.h"
#include "braze/backends/codegen/hidden_keys.h"
#include "braze/backends/codegen/program_printer.h"
#include "braze/backends/native/native.h"
#include "braze/support/arithmetic.h"

namespace braze {
namespace {

constexpr int64_t kStaticBytes = 128;  // of shared memory, for finding the visible keys

Candidate plain_attention(const Region& region, const Workload& workload) {
  constexpr int kWarps = 4;
  constexpr int64_t kMaxColumns = 128;
  const int64_t columns = round_up(std::clamp<int64_t>(region.domain[2].bounds().max, 1, kMaxColumns), kWarp);
  KernelWriter writer(region);
  write_attention(writer, 1);
  writer.add_schedule("kColumns", columns);
  const Dim warps = region.domain[0] * region.domain[1] * ceil_div(region.domain[2], columns);
  return native_candidate(
      writer, "plain_attention", "", {.blocks = ceil_div(warps, kWarps), .threads = kWarps * kWarp},
      2 + workload.estimate_us(region.bytes(), 0.3, region.flops(), 0.02 * workload.target.f32_flops));
}

// The tensor-core kernels move 16 bytes at a time, and hold a head in registers. They count tokens in 32 bits:
// more would not fit in a card's memory.
bool suits_flash_attention(const Region& region) {
  constexpr int64_t kMaxHead = 128;
  const auto is_head_size = [](Dim size) {
    return size.is_constant() && size.value() > 0 && size.value() <= kMaxHead && size.value() % 8 == 0;
  };
  const auto is_aligned = [](const Matrix& matrix) {
    return exact_div(matrix.base, 8) && exact_div(matrix.row_stride, 8);
  };
  return is_half(region.matrix_type()) && is_head_size(region.depth()) && is_head_size(region.domain[2]) &&
         std::ranges::all_of(region.matrices(), is_aligned);
}

// What a block of either tensor-core kernel works on at a time.
struct Tiling {
  int queries;
  int keys;
  int64_t depth;  // these two with their padding
  int64_t columns;
  int64_t shared_bytes;

  Dim blocks(const Region& region) const { return region.domain[0] * ceil_div(region.domain[1], queries); }

  // Tiles past the edges cost as much as whole ones. `share` is of the tensor cores' peak.
  double estimate_us(const Region& region, const Workload& workload, double share) const {
    const Dim flops = blocks(region) * ceil_div(region.keys(), keys) * (2 * (depth + columns) * queries * keys);
    return workload.estimate_us(region.bytes(), 1, flops, share * workload.target.tensor_flops);
  }
};

KernelWriter tensor_core_writer(const Region& region) {
  KernelWriter writer(region);
  write_attention(writer, widest_vector(region.body, region.domain[2]));
  write_hidden_keys(writer);
  return writer;
}

void add_sizes(KernelWriter& writer, const Tiling& tiling) {
  writer.add_schedule("kDepth", tiling.depth);
  writer.add_schedule("kColumns", tiling.columns);
  writer.add_schedule("kSharedBytes", tiling.shared_bytes);
}

struct FlashSchedule {
  int warps;
  int bands;  // of 16 queries, for each warp
  int keys;   // in a tile
};

std::optional<Candidate> flash_attention(const Region& region, const Workload& workload, FlashSchedule schedule) {
  constexpr int64_t kMaxRegisters = 190;  // for fragments and accumulators
  const int64_t depth = round_up(region.depth().value(), 16);
  const int64_t columns = round_up(region.domain[2].value(), 16);
  const int queries = schedule.warps * schedule.bands * 16;
  const int64_t tile_bytes =
      2 * round_up(depth, 64) * queries + 4 * (round_up(depth, 64) + round_up(columns, 64)) * schedule.keys;
  const int64_t shared_bytes = std::max(tile_bytes, (columns + 8) * schedule.warps * 16 * 4);
  const int64_t registers = schedule.bands * (depth / 4 + columns / 2 + schedule.keys / 2);
  if (shared_bytes + kStaticBytes > workload.target.shared_memory_bytes || registers > kMaxRegisters)
    return std::nullopt;

  const Tiling tiling{queries, schedule.keys, depth, columns, shared_bytes};
  KernelWriter writer = tensor_core_writer(region);
  writer.add_schedule("kBands", schedule.bands);
  writer.add_schedule("kKeys", schedule.keys);
  add_sizes(writer, tiling);
  const Dim blocks = tiling.blocks(region);
  // Each K and V fragment is loaded once for all of a warp's bands.
  const double share = (schedule.bands > 1 ? 0.24 : 0.22) * occupancy(workload, blocks, 12.0 / schedule.warps);
  return native_candidate(writer, "flash_attention",
                          fmt::format("{}x{}, {} warps", queries, schedule.keys, schedule.warps),
                          {.blocks = blocks, .threads = schedule.warps * kWarp, .scratch_bytes = shared_bytes},
                          tiling.estimate_us(region, workload, share));
}

struct WgmmaSchedule {
  int groups;  // of four warps and 64 queries
  int keys;    // in a tile
  int stages;
};

std::optional<Candidate> wgmma_attention(const Region& region, const Workload& workload, WgmmaSchedule schedule) {
  constexpr int64_t kRegisterFile = 65536;
  constexpr int64_t kOtherRegisters = 48;
  constexpr int64_t kBlockOverheadBytes = 1024;
  const int64_t depth = round_up(region.depth().value(), 16);
  const int64_t columns = round_up(region.domain[2].value(), 64);
  const int queries = schedule.groups * 64;
  const int threads = schedule.groups * kGroupThreads;
  const int64_t stage_bytes = 2 * (round_up(depth, 64) + columns) * schedule.keys;
  const int64_t tile_bytes = 1024 + 2 * round_up(depth, 64) * queries + schedule.stages * stage_bytes;
  const int64_t shared_bytes = std::max(tile_bytes, (columns + 8) * queries * 4);
  const int64_t registers = round_up(columns / 2 + schedule.keys / 2 + kOtherRegisters, 8);
  const int64_t resident =
      std::min(kRegisterFile / (registers * threads), (workload.target.shared_memory_bytes + kBlockOverheadBytes) /
                                                          (shared_bytes + kStaticBytes + kBlockOverheadBytes));
  if (resident * schedule.groups < 2) return std::nullopt;

  const Tiling tiling{queries, schedule.keys, depth, columns, shared_bytes};
  KernelWriter writer = tensor_core_writer(region);
  writer.add_schedule("kKeys", schedule.keys);
  writer.add_schedule("kStages", schedule.stages);
  add_sizes(writer, tiling);
  writer.add_schedule("kResidentBlocks", resident);
  const Dim blocks = tiling.blocks(region);
  const double share = (resident > 1 ? 0.35 : 0.25) * occupancy(workload, blocks, 3.0 / schedule.groups);
  return native_candidate(writer, "wgmma_attention",
                          fmt::format("{}x{}, {} stages", queries, schedule.keys, schedule.stages),
                          {.blocks = blocks, .threads = threads, .scratch_bytes = shared_bytes},
                          tiling.estimate_us(region, workload, share));
}

}  // namespace

std::vector<Candidate> native_attentions(const Region& region, const Workload& workload) {
  std::vector<Candidate> candidates{plain_attention(region, workload)};
  if (!suits_flash_attention(region)) return candidates;
  for (const FlashSchedule schedule : {FlashSchedule{4, 1, 64}, {4, 2, 64}, {8, 1, 64}}) {
    if (auto candidate = flash_attention(region, workload, schedule)) candidates.push_back(std::move(*candidate));
  }
  if (!workload.target.has_wgmma || !workload.target.has_tma) return candidates;
  for (const WgmmaSchedule schedule : {WgmmaSchedule{1, 64, 2}, {1, 64, 3}, {1, 128, 2}, {2, 64, 3}, {2, 128, 2}}) {
    if (auto candidate = wgmma_attention(region, workload, schedule)) candidates.push_back(std::move(*candidate));
  }
  return candidates;
}

}  // namespace braze
