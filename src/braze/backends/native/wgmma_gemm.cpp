// Configs of the Hopper GEMM. Each weight format has its tilings, its tensor maps and its estimate.
#include <algorithm>
#include <array>
#include <cmath>

#include "braze/backends/codegen/functors.h"
#include "braze/backends/library_gemm.h"
#include "braze/backends/native/gemm.h"
#include "braze/backends/native/kernels/gemm/wgmma_configs.h"

namespace braze {
namespace {

// Gives it as many stages as fit, up to `most`, and the same number for each team.
template <class Config>
void fit_stages(Config& config, int most, const Target& target) {
  WgmmaTiling& tiling = config.tiling;
  tiling.stages = most / tiling.teams * tiling.teams;
  while (tiling.stages > 0 && config.launch().smem_bytes > smem_budget(target, tiling.blocks_per_sm)) {
    tiling.stages -= tiling.teams;
  }
}

std::string variant_name(const WgmmaTiling& tiling, const TileGrid& grid, std::string_view of_format) {
  std::string text = fmt::format("{}x{}", grid.rows, grid.columns);
  if (tiling.ping_pong) text += " in turns";
  if (tiling.bands > 1 && !tiling.ping_pong) text += fmt::format(" in {} bands", tiling.bands);
  if (tiling.teams > 1) text += fmt::format(", {} teams", tiling.teams);
  if (tiling.multicast > 1) text += ", paired";
  return fmt::format("{}{}{}{}", text, split_k_name(tiling.split_k), of_format,
                     tiling.blocks_per_sm > 1 ? ", light" : "");
}

template <class Config>
Candidate wgmma_gemm(const Region& region, const Config& config, int lanes, const std::vector<TensorMap>& maps,
                     std::string_view of_format, double estimate_us) {
  // A persistent grid has work for as many blocks as the narrowest tile makes.
  const bool is_persistent = config.tiling.parts() == 1;
  const TileGrid grid = narrowed(config, is_persistent ? config.tiling.widths - 1 : 0).grid();
  KernelWriter writer(region);
  write_pipelined_matmul(writer, lanes);
  return native_candidate(writer, config, variant_name(config.tiling, config.grid(), of_format),
                          {.blocks = block_count(region, grid),
                           .tensor_maps = maps,
                           .is_persistent = is_persistent,
                           .early_reads = right_weights(region)},
                          estimate_us);
}

// A box is a swizzled tile of `box_rows`.
TensorMap tile_map(const Region& region, const MatrixRef& matrix, Dim rows, int box_rows) {
  const bool is_batched = matrix.batch_stride != 0;
  return {matrix.data,
          region.matrix_type(),
          {region.depth(), rows, is_batched ? region.domain[0] : 1},
          {matrix.leading_stride, is_batched ? matrix.batch_stride : matrix.leading_stride},
          {kSwizzleWidth, box_rows, 1},
          kSwizzleRowBytes};
}

// 16-bit weights.

// With two blocks to an SM, one can start loading its weights beside the launch before it.
constexpr auto kDenseTilings = std::to_array<WgmmaTiling>({
    {.n = 256, .consumers = 2, .bands = 1, .multicast = 2},
    {.n = 256, .consumers = 2, .bands = 1},
    {.n = 192, .consumers = 2, .bands = 1},
    {.n = 128, .consumers = 3, .bands = 1},
    {.n = 128, .consumers = 2, .bands = 1},
    {.n = 64, .consumers = 2, .bands = 1},
    {.n = 64, .consumers = 1, .bands = 1},
    {.n = 32, .consumers = 1, .bands = 1},
    {.n = 128, .consumers = 2, .bands = 2, .multicast = 2, .ping_pong = true},
    {.n = 128, .consumers = 2, .bands = 2, .ping_pong = true},
    {.n = 128, .consumers = 2, .bands = 3, .multicast = 2, .ping_pong = true},
    {.n = 192, .consumers = 2, .bands = 2, .multicast = 2, .ping_pong = true},
    {.n = 64, .consumers = 1, .bands = 1, .blocks_per_sm = 2},
    {.n = 32, .consumers = 1, .bands = 1, .blocks_per_sm = 2},
    {.n = 64, .consumers = 1, .bands = 1, .split_k = 4, .blocks_per_sm = 2},
    {.n = 32, .consumers = 1, .bands = 1, .split_k = 2, .blocks_per_sm = 2},
    {.n = 64, .consumers = 1, .bands = 1, .split_k = 4},
    {.n = 64, .consumers = 1, .bands = 1, .split_k = 2},
    {.n = 32, .consumers = 1, .bands = 1, .split_k = 2},
    {.n = 32, .consumers = 1, .bands = 1, .split_k = 4},
    {.n = 128, .consumers = 2, .bands = 1, .split_k = 2},
    {.n = 64, .consumers = 2, .bands = 1, .split_k = 4},
});

WgmmaDenseConfig dense_config(const Region& region, WgmmaTiling tiling, const Target& target) {
  constexpr int kMaxStages = 12;
  if (tiling.consumers > 1 && tiling.accumulators() >= 96) {
    tiling.producer_registers = tiling.consumers == 2 ? 40 : 32;
    tiling.consumer_registers = tiling.consumers == 2 ? 232 : 160;
  }
  tiling.splits_by_warp = tiling.split_k > 1;
  WgmmaDenseConfig config{.tiling = tiling,
                          .left_is_batched = matrix_ref(region, 0).batch_stride != 0,
                          .right_is_batched = matrix_ref(region, 1).batch_stride != 0,
                          .right_is_weight = !right_weights(region).empty()};
  fit_stages(config, kMaxStages, target);
  return config;
}

// Thread t of a quad accumulates rows 8j + 2t + i of a tile, and wants columns t * lanes + 2j + i.
TensorMap shuffled_map(const Region& region, const MatrixRef& matrix, int box_rows, int lanes) {
  const Dim row = matrix.leading_stride;
  return {matrix.data,
          region.matrix_type(),
          {region.depth(), 2, 4, lanes / 2, floor_div(region.columns(), int64_t{4} * lanes)},
          {row, row * lanes, row * 2, row * 4 * lanes},
          {kSwizzleWidth, 2, 4, lanes / 2, box_rows / (4 * lanes)},
          kSwizzleRowBytes};
}

std::vector<TensorMap> dense_maps(const Region& region, const WgmmaTiling& tiling, int lanes) {
  using Config = WgmmaDenseConfig;
  const MatrixRef right = matrix_ref(region, 1);
  const int share = tiling.n / tiling.multicast;
  std::vector maps(Config::kMaps, tile_map(region, matrix_ref(region, 0), region.domain[1], tiling.m()));
  maps[Config::kLastRowsMap].box_rows = mod(region.domain[1], tiling.m());
  maps[Config::kRightMap] =
      lanes > 2 ? shuffled_map(region, right, share, lanes) : tile_map(region, right, region.columns(), share);
  return maps;
}

double estimate_us(const Region& region, const Workload& workload, const WgmmaDenseConfig& config) {
  // In cycles of one SM, which does 4,096 operations in each and gets about 50 bytes from a busy L2.
  constexpr double kCyclesPerMicrosecond = 1750;
  constexpr double kStepLatency = 220;
  constexpr int kDepth = WgmmaDenseConfig::depth();
  const WgmmaTiling& tiling = config.tiling;
  const Dim blocks = block_count(region, config.grid());
  const double area = tiling.m() * tiling.n;
  const double loaded = config.left_bytes() + static_cast<double>(config.right_bytes()) / tiling.multicast;
  const double step = std::max({area * kDepth * 2 / 4096, loaded / 50 * occupancy(workload, blocks, 1), kStepLatency});
  const double products = step * std::ceil(workload(region.depth()) / (kDepth * tiling.split_k));
  const double points = area / region.products_per_point();
  const double epilogue = 200 + points / 128 * (4 + 1.5 * static_cast<double>(region.body.size()));
  const double waves = std::ceil(workload(blocks) / workload.target.sm_count);
  double cycles = tiling.ping_pong ? waves * products + 1.3 * epilogue : waves * (products + epilogue);
  cycles += tiling.multicast > 1 ? 2000 : tiling.split_k > 1 ? waves * (1200 + area / 8) : 0;
  // Sustained, a card runs at about two thirds of its peak, for want of power. Reading L2 takes some of that.
  const double power_share = 0.72 / (1 + loaded / area / 16);
  const double bound_us =
      workload.estimate_us(region.bytes(), 0.85, region.flops(), power_share * workload.target.tensor_flops) - 1;
  return std::max(bound_us, 1 + cycles / kCyclesPerMicrosecond) + cycles / kCyclesPerMicrosecond / 20;
}

std::vector<Candidate> dense_gemms(const Region& region, const Workload& workload) {
  if (!suits_dense_loaders(region) || !exact_div(region.columns(), 2)) return {};
  // The shuffle takes all five axes of a tensor map, and whole quads of vectors.
  int lanes = std::max(2, matmul_lanes(region));
  while (lanes > 2 && (matrix_ref(region, 1).batch_stride != 0 || !exact_div(region.columns(), int64_t{4} * lanes)))
    lanes /= 2;
  std::vector<Candidate> candidates;
  for (const WgmmaTiling& tiling : kDenseTilings) {
    const WgmmaDenseConfig config = dense_config(region, tiling, workload.target);
    // These are for work that doesn't fill the card.
    const bool is_for_little = tiling.split_k > 1 || tiling.blocks_per_sm > 1;
    if (is_for_little && workload(block_count(region, config.grid())) > workload.target.sm_count) continue;
    candidates.push_back(wgmma_gemm(region, config, lanes, dense_maps(region, tiling, lanes), "",
                                    estimate_us(region, workload, config)));
  }
  return candidates;
}

// Packed weights.

// All that could be of use for about this many rows, still without their registers and stages.
std::vector<WgmmaPackedConfig> packed_tilings(double rows, const PackedFormat& format) {
  struct Team {
    int consumers, bands, teams;
  };
  constexpr auto kTeams = std::to_array<Team>(
      {{1, 1, 1}, {1, 1, 2}, {1, 1, 4}, {2, 1, 1}, {2, 1, 2}, {2, 2, 1}, {3, 1, 1}, {4, 1, 1}, {7, 1, 1}});
  std::vector<WgmmaPackedConfig> configs;
  const auto add = [&](const WgmmaTiling& tiling) { configs.push_back({tiling, format, tiling.n > 128 ? 1 : 2}); };
  for (const int n : {8, 16, 32, 64, 128, 160, 192, 208, 256}) {
    if ((n >= 2 * rows && n > 8) || (n * 8 < rows && n < 64)) continue;
    for (const auto& [consumers, bands, teams] : kTeams) {
      if (consumers > 4 && n > 16) continue;  // too few registers for products to overlap
      for (const int split_k : {1, 2, 4, 8}) {
        WgmmaTiling tiling{n, consumers, bands, teams, split_k};
        add(tiling);
        tiling.blocks_per_sm = 2;
        if (n <= 64) add(tiling);
      }
      if (n >= 128 && teams == 1) add({.n = n, .consumers = consumers, .bands = bands, .multicast = 2});
    }
  }
  for (size_t i = configs.size(); format.group >= kSlabDepth && i-- > 0;) {
    if (configs[i].tiling.n <= 32) configs.emplace_back(WgmmaPackedConfig(configs[i])).scales_sums = true;
  }
  return configs;
}

// False if there are too few.
bool fit_registers(WgmmaPackedConfig& config) {
  WgmmaTiling& tiling = config.tiling;
  const int groups = tiling.warpgroups();
  const int accumulators = tiling.accumulators() * (config.scales_sums ? 2 : 1);
  const bool is_tight = accumulators > 128 || groups > 4 || tiling.blocks_per_sm > 1;
  config.batch_steps = is_tight || config.chunks * tiling.bands % 2 != 0 ? 2 : 4;
  const int needed = accumulators + 8 * config.batch_steps + (4 * config.chunks + 6) * tiling.bands + 16;
  // What each thread starts with. Each quarter of an SM holds one of the producers' warps, or might.
  const int equal = std::min(512 / ((groups + 1) * tiling.blocks_per_sm) / 8 * 8, 248);
  const bool moves = needed + 8 > equal && tiling.blocks_per_sm == 1;
  tiling.producer_warps = moves ? 4 : WgmmaPackedConfig::kProducers;
  if (moves) {
    tiling.producer_registers = groups == 2 && accumulators <= 128 ? 40 : 32;
    tiling.consumer_registers = (equal * (groups + 1) - tiling.producer_registers) / groups / 8 * 8;
  }
  // The assembler wants one instruction's operands to fit even before registers have moved.
  return needed <= (moves ? tiling.consumer_registers : equal) && tiling.n / 2 + 30 <= equal;
}

// False if too few stages fit.
bool fit_ring(WgmmaPackedConfig& config, const Target& target) {
  constexpr int kMaxStages = 16;
  // More weights under way than this only make the first rows queue behind them.
  constexpr int kUsefulWeightBytes = 72 << 10;
  WgmmaTiling& tiling = config.tiling;
  tiling.inbox_in_ring = tiling.inbox_bytes() > smem_budget(target, tiling.blocks_per_sm) / 3;
  tiling.least_smem_bytes = least_smem_bytes(target, tiling.blocks_per_sm);
  fit_stages(config, std::clamp(kUsefulWeightBytes / config.weight_bytes(), 3 * tiling.teams + 3, kMaxStages), target);
  return tiling.stages > 2 * tiling.teams;
}

bool splits_evenly(const WgmmaTiling& tiling) { return tiling.team_items() % tiling.parts() == 0; }

// With one width, a bucket's rows would all take as long as the next multiple of its tile. Each width adds to the
// build, so narrow tiles and fixed rows go without.
void add_widths(WgmmaPackedConfig& config, const Region& region) {
  constexpr int kMostWidths = 4;
  constexpr int kNarrowestWithChoice = 128;
  WgmmaTiling& tiling = config.tiling;
  if (tiling.n < kNarrowestWithChoice || region.domain[1].is_constant()) return;
  tiling.width_step = tiling.n > 160 ? 32 : 16;
  while (tiling.widths < kMostWidths && splits_evenly(narrowed(config, tiling.widths).tiling)) ++tiling.widths;
}

// A box is one block's share of a tile's rows.
std::vector<TensorMap> packed_maps(const Region& region, const WgmmaPackedConfig& config) {
  const int64_t unit = config.share_unit();
  const int blocks = config.tiling.multicast;
  std::vector<TensorMap> maps;
  for (int width = 0; width < config.tiling.widths; ++width) {
    const int share = narrowed(config, width).tiling.n / blocks;
    maps.push_back(tile_map(region, matrix_ref(region, 0), region.domain[1], share));
    maps.back().box_rows = min(ceil_div(region.domain[1], unit * blocks) * unit, share);
  }
  return maps;
}

double estimate_us(const Region& region, const Workload& workload, const WgmmaPackedConfig& config) {
  // In cycles of one SM, for 16 of K. Dequantizing hides little behind the products, and one or two warpgroups leave
  // gaps.
  constexpr double kCyclesPerMicrosecond = 1900;
  constexpr double kFastestFeeding = 42;
  const WgmmaTiling& tiling = config.tiling;
  const double blocks = workload(block_count(region, config.grid()));
  const int groups = tiling.warpgroups() * (blocks > workload.target.sm_count ? tiling.blocks_per_sm : 1);
  const double gaps = groups == 1 ? 22 : groups == 2 ? 4 : 0;
  const double band = std::max(std::max(tiling.n / 2, 12) + (config.scales_sums ? 18.0 : 22.0) + gaps,
                               0.66 * tiling.n + (groups == 1 ? gaps : 0));
  const double loaded = 32.0 * tiling.n / tiling.multicast + 2.0 * config.format.bits * tiling.m();
  const double step = std::max({tiling.consumers * tiling.bands * band, kFastestFeeding, loaded / 40}) + loaded / 1000;
  const double area = tiling.n * tiling.m();
  const double ending = 300 + area / tiling.split_k / 128 * (8 + 1.5 * static_cast<double>(region.body.size())) +
                        (tiling.parts() > 1 ? 300 + area * tiling.teams / 8 : 0);
  // A cluster stays within one GPC, so large ones leave some SMs idle.
  const double waves = std::ceil(blocks / (workload.target.sm_count * (tiling.split_k > 2 ? 0.91 : 1)));
  const double depth = std::ceil(workload(region.depth()) / (kSlabDepth * tiling.parts())) * kSlabDepth * tiling.teams;
  const double meeting = tiling.split_k > 2 ? 1500 : tiling.split_k > 1 ? 700 : 0;
  const double cycles = waves * (step * depth / 16 + ending) + meeting + (tiling.blocks_per_sm > 1 ? 500 : 0);
  // Sustained, a card runs at about two thirds of its peak, for want of power.
  const double bound_us =
      workload.estimate_us(region.bytes(), 0.85, region.flops(), 0.66 * workload.target.tensor_flops);
  return std::max(bound_us, 2 + cycles / kCyclesPerMicrosecond) + cycles / kCyclesPerMicrosecond / 10;
}

std::vector<Candidate> packed_gemms(const Region& region, const Workload& workload) {
  constexpr size_t kMostCandidates = 12;
  if (!suits_packed_loaders(region)) return {};
  std::vector<WgmmaPackedConfig> configs;
  for (WgmmaPackedConfig& config : packed_tilings(workload(region.domain[1]), packed_format(region))) {
    const WgmmaTiling& tiling = config.tiling;
    if (tiling.blocks_per_sm > 1 && workload(block_count(region, config.grid())) <= workload.target.sm_count) continue;
    if (tiling.parts() > 1 && workload(region.depth()) < kSlabDepth * tiling.parts()) continue;
    if (splits_evenly(tiling) && fit_registers(config) && fit_ring(config, workload.target)) configs.push_back(config);
  }
  const auto estimate = [&](const WgmmaPackedConfig& config) { return estimate_us(region, workload, config); };
  std::ranges::stable_sort(configs, {}, estimate);
  std::vector<Candidate> candidates;
  for (WgmmaPackedConfig& config : std::span(configs).first(std::min(configs.size(), kMostCandidates))) {
    add_widths(config, region);
    candidates.push_back(wgmma_gemm(region, config, matmul_lanes(region, 2), packed_maps(region, config),
                                    config.scales_sums ? ", scaling sums" : "", estimate(config)));
  }
  return candidates;
}

}  // namespace

std::vector<Candidate> native_wgmma_gemms(const Region& region, const Workload& workload) {
  if (!workload.target.has_wgmma || !workload.target.has_tma) return {};
  return region.packed() != nullptr ? packed_gemms(region, workload) : dense_gemms(region, workload);
}

}  // namespace braze
