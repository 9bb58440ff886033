// Configs of attention.
#include <algorithm>
#include <array>

#include "braze/backends/codegen/functors.h"
#include "braze/backends/codegen/program_printer.h"
#include "braze/backends/native/kernels/attention/configs.h"
#include "braze/backends/native/native.h"
#include "braze/support/arithmetic.h"

namespace braze {
namespace {

constexpr int64_t kStaticBytes = 128;  // of shared memory, for finding the visible keys

constexpr auto kWgmmaTiles = std::to_array<AttentionTiles>({
    {.queries = 64, .keys = 64, .stages = 2},
    {.queries = 64, .keys = 64, .stages = 3},
    {.queries = 64, .keys = 128, .stages = 2},
    {.queries = 128, .keys = 64, .stages = 3},
    {.queries = 128, .keys = 128, .stages = 2},
});

Candidate plain_attention(const Region& region, const Workload& workload) {
  constexpr int kWarps = 4;
  constexpr int64_t kMaxColumns = 128;
  const int64_t columns = round_up(std::clamp<int64_t>(region.domain[2].bounds().max, 1, kMaxColumns), kWarpSize);
  KernelWriter writer(region);
  write_attention(writer, 1);
  const Dim warps = region.domain[0] * region.domain[1] * ceil_div(region.domain[2], columns);
  return native_candidate(
      writer, PlainAttentionConfig{kWarps, static_cast<int>(columns)}, "", {.blocks = ceil_div(warps, kWarps)},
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

Dim block_count(const Region& region, const AttentionTiles& tiles) {
  return region.domain[0] * ceil_div(region.domain[1], tiles.queries);
}

int padded_size(Dim size, int multiple) { return static_cast<int>(round_up(size.value(), multiple)); }

// `share` is of the tensor cores' peak. Tiles past the edges cost as much as whole ones.
Candidate tensor_core_attention(const Region& region, const Workload& workload, const NativeConfig& config,
                                const AttentionTiles& tiles, const std::string& variant, double share) {
  KernelWriter writer(region);
  write_attention(writer, widest_vector(region.body, region.domain[2]));
  write_hidden_keys(writer);
  const Dim blocks = block_count(region, tiles);
  const int64_t tile_flops = int64_t{2} * (tiles.depth + tiles.columns) * tiles.queries * tiles.keys;
  const Dim flops = blocks * ceil_div(region.keys(), tiles.keys) * tile_flops;
  return native_candidate(writer, config, fmt::format("{}x{}, {}", tiles.queries, tiles.keys, variant),
                          {.blocks = blocks},
                          workload.estimate_us(region.bytes(), 1, flops, share * workload.target.tensor_flops));
}

std::optional<Candidate> flash_attention(const Region& region, const Workload& workload, int queries, int warps) {
  constexpr int kMaxRegisters = 190;  // for fragments and accumulators
  const AttentionTiles tiles{.queries = queries,
                             .keys = 64,
                             .depth = padded_size(region.depth(), 16),
                             .columns = padded_size(region.domain[2], 16),
                             .stages = 2};
  const FlashAttentionConfig config{tiles, warps};
  const int registers = config.bands() * (tiles.depth / 4 + tiles.columns / 2 + tiles.keys / 2);
  if (config.launch().smem_bytes + kStaticBytes > workload.target.shared_memory_bytes || registers > kMaxRegisters)
    return std::nullopt;
  // Each K and V fragment is loaded once for all of a warp's bands.
  const double share =
      (config.bands() > 1 ? 0.24 : 0.22) * occupancy(workload, block_count(region, tiles), 12.0 / warps);
  return tensor_core_attention(region, workload, config, tiles, fmt::format("{} warps", warps), share);
}

std::optional<Candidate> wgmma_attention(const Region& region, const Workload& workload, AttentionTiles tiles) {
  constexpr int64_t kRegisterFile = 65536;
  constexpr int64_t kOtherRegisters = 48;
  tiles.depth = padded_size(region.depth(), 16);
  tiles.columns = padded_size(region.domain[2], 64);
  WgmmaAttentionConfig config{tiles};
  const LaunchConfig launch = config.launch();
  const int warpgroups = launch.threads / kWarpgroupThreads;
  const int64_t registers = round_up(tiles.columns / 2 + tiles.keys / 2 + kOtherRegisters, 8);
  const int64_t smem_bytes = launch.smem_bytes + kStaticBytes + kBlockOverheadBytes;
  config.blocks_per_sm =
      static_cast<int>(std::min(kRegisterFile / (registers * launch.threads),
                                (workload.target.shared_memory_bytes + kBlockOverheadBytes) / smem_bytes));
  if (config.blocks_per_sm * warpgroups < 2) return std::nullopt;
  const double share =
      (config.blocks_per_sm > 1 ? 0.35 : 0.25) * occupancy(workload, block_count(region, tiles), 3.0 / warpgroups);
  return tensor_core_attention(region, workload, config, tiles, fmt::format("{} stages", tiles.stages), share);
}

}  // namespace

std::vector<Candidate> native_attentions(const Region& region, const Workload& workload) {
  std::vector<Candidate> candidates{plain_attention(region, workload)};
  if (!suits_flash_attention(region)) return candidates;
  for (const auto& [queries, warps] : {std::pair{64, 4}, {128, 4}, {128, 8}}) {
    if (auto candidate = flash_attention(region, workload, queries, warps)) candidates.push_back(std::move(*candidate));
  }
  if (!workload.target.has_wgmma) return candidates;
  for (const AttentionTiles& tiles : kWgmmaTiles) {
    if (auto candidate = wgmma_attention(region, workload, tiles)) candidates.push_back(std::move(*candidate));
  }
  return candidates;
}

}  // namespace braze
