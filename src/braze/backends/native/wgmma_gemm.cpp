// Configs of the Hopper GEMM. Each weight format has its tilings, its tensor maps and its estimate.
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <ranges>

#include "braze/backends/codegen/functors.h"
#include "braze/backends/library_gemm.h"
#include "braze/backends/native/gemm.h"
#include "braze/backends/native/kernels/gemm/wgmma_configs.h"
#include "braze/backends/staged_operands.h"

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

// With only the `index`th of its widths, where the 0th is the widest.
template <class Config>
Config narrowed(Config config, int index) {
  config.tiling.n = config.tiling.width(index);
  return config;
}

// A persistent grid has work for as many blocks as the narrowest tile makes. The workspace of one that streams is for
// the target's SMs, and a few parts are all that is worth making of a tile.
template <class Config>
Dim grid_blocks(const Region& region, const Config& config, const Target& target) {
  constexpr int kMostParts = 4;
  const WgmmaTiling& tiling = config.tiling;
  const Dim tiles = block_count(region, narrowed(config, tiling.parts() == 1 ? tiling.widths - 1 : 0).grid());
  return tiling.streams ? min(tiles * kMostParts, target.sm_count) : tiles;
}

template <class Config>
Candidate wgmma_gemm(Region region, const Target& target, const Config& config, int lanes,
                     const std::vector<TensorMap>& maps, std::string_view of_format, double estimate_us) {
  const WgmmaTiling& tiling = config.tiling;
  const Dim blocks = grid_blocks(region, config, target);
  const TensorType sums{DType::kF32, {blocks, int64_t{4} * tiling.consumers, tiling.streamed_warp_floats()}};
  if (tiling.streams) region.buffers.push_back({sums});
  KernelWriter writer(region);
  write_pipelined_matmul(writer, lanes);
  if (tiling.streams)
    writer.add_pointer("streamed_sums", writer.written_buffer(static_cast<int>(region.buffers.size()) - 1));
  Candidate candidate = native_candidate(writer, config, variant_name(tiling, config.grid(), of_format),
                                         {.blocks = blocks,
                                          .tensor_maps = maps,
                                          .is_persistent = tiling.parts() == 1,
                                          .early_reads = right_weights(region)},
                                         estimate_us);
  if (tiling.streams) candidate.workspaces = {sums};
  return candidate;
}

// A box is a swizzled tile of `box_rows`.
TensorMap tile_map(const Region& region, const MatrixRef& matrix, Dim rows, int box_rows) {
  const bool is_batched = matrix.batch_stride != 0;
  return {matrix.data,
          region.matrix_type(),
          {region.depth(), rows, is_batched ? region.domain[0] : 1},
          {matrix.leading_stride, is_batched ? matrix.batch_stride : matrix.leading_stride},
          {static_cast<int>(kSwizzleRowBytes / size_of(region.matrix_type())), box_rows, 1},
          kSwizzleRowBytes};
}

// The cycles from a tile's last product to its last store, with the rows along N.
double ending_cycles(const Region& region, const WgmmaTiling& tiling) {
  const double area = tiling.n * tiling.m();
  return 300 + area / tiling.split_k / 128 * (8 + 1.5 * static_cast<double>(region.body.size())) +
         (tiling.parts() > 1 ? 300 + area * tiling.teams / 8 : 0);
}

double meeting_cycles(const WgmmaTiling& tiling) { return tiling.split_k > 2 ? 1500 : tiling.split_k > 1 ? 700 : 0; }

// What an operand's bytes count for, where an SM would draw others at `bytes_per_us`.
double load_scale(const Region& region, const GemmCosts& costs, size_t operand, double bytes_per_us) {
  return straddles_sectors(region, operand) ? bytes_per_us / costs.straddling_bytes_per_us : 1;
}

bool splits_evenly(const WgmmaTiling& tiling) { return tiling.team_items() % tiling.parts() == 0; }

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

// These fill the card where those would leave a last wave half empty. Each is a build, so it must promise to gain.
constexpr auto kInBetweenTilings = std::to_array<WgmmaTiling>({
    {.n = 160, .consumers = 2, .bands = 2, .ping_pong = true},
    {.n = 96, .consumers = 2, .bands = 3, .ping_pong = true},
    {.n = 96, .consumers = 2, .bands = 2, .ping_pong = true},
    {.n = 224, .consumers = 2, .bands = 1},
    {.n = 160, .consumers = 2, .bands = 1},
    {.n = 96, .consumers = 2, .bands = 1},
    {.n = 192, .consumers = 3, .bands = 1},
    {.n = 160, .consumers = 3, .bands = 1},
    {.n = 96, .consumers = 3, .bands = 1},
    {.n = 64, .consumers = 3, .bands = 1},
    {.n = 128, .consumers = 1, .bands = 1},
    {.n = 96, .consumers = 1, .bands = 1},
    {.n = 96, .consumers = 1, .bands = 1, .split_k = 2},
    {.n = 128, .consumers = 1, .bands = 1, .split_k = 2},
    {.n = 96, .consumers = 2, .bands = 1, .split_k = 2},
    {.n = 64, .consumers = 2, .bands = 1, .split_k = 2},
});

WgmmaDenseConfig dense_config(const Region& region, WgmmaTiling tiling, int lanes, const Target& target) {
  constexpr int kMaxStages = 12;
  if (tiling.consumers > 1 && tiling.accumulators() >= 80) {
    tiling.producer_registers = tiling.consumers == 2 ? 40 : 32;
    tiling.consumer_registers = tiling.consumers == 2 ? 232 : 160;
  }
  tiling.splits_by_warp = tiling.split_k > 1;
  tiling.groups = static_cast<int>(region.matmul().groups);
  WgmmaDenseConfig config{.tiling = tiling,
                          .left_is_batched = matrix_ref(region, 0).batch_stride != 0,
                          .right_is_batched = matrix_ref(region, 1).batch_stride != 0,
                          .right_is_weight = !right_weights(region).empty()};
  // The shuffle takes all five axes of a tensor map, and whole quads of vectors.
  config.map_shuffles = lanes > 2 && !config.right_is_batched && exact_div(region.columns(), int64_t{4} * lanes);
  fit_stages(config, kMaxStages, target);
  return config;
}

// Thread t of a quad accumulates rows 8j + 2t + i of a tile, and wants columns t * lanes + 2j + i.
TensorMap shuffled_map(const Region& region, const MatrixRef& matrix, int box_rows, int lanes) {
  const Dim row = matrix.leading_stride;
  return {matrix.data,
          region.matrix_type(),
          {region.depth(), 2, 4, lanes / 2, floor_div(region.weight_columns(), int64_t{4} * lanes)},
          {row, row * lanes, row * 2, row * 4 * lanes},
          {kSwizzleWidth, 2, 4, lanes / 2, box_rows / (4 * lanes)},
          kSwizzleRowBytes};
}

std::vector<TensorMap> dense_maps(const Region& region, const WgmmaDenseConfig& config, int lanes) {
  using Config = WgmmaDenseConfig;
  const WgmmaTiling& tiling = config.tiling;
  const MatrixRef right = matrix_ref(region, 1);
  const int share = tiling.n / tiling.multicast;
  std::vector maps(Config::kMaps, tile_map(region, matrix_ref(region, 0), region.domain[1], tiling.m()));
  maps[Config::kLastRowsMap].box_rows = mod(region.domain[1], tiling.m());
  maps[Config::kRightMap] = config.map_shuffles ? shuffled_map(region, right, share, lanes)
                                                : tile_map(region, right, region.weight_columns(), share);
  return maps;
}

bool is_access_of_rows(const Instruction& instruction) {
  return (instruction.is<Load>() || instruction.is<Store>()) && instruction.expression()->uses_index(1);
}

double estimate_us(const Region& region, const Workload& workload, const WgmmaDenseConfig& config, int lanes) {
  // In cycles of one SM, which does 4,096 operations in each.
  constexpr int kDepth = WgmmaDenseConfig::depth();
  const GemmCosts& costs = workload.costs;
  const WgmmaTiling& tiling = config.tiling;
  const double area = tiling.m() * tiling.n;
  const double steps = std::ceil(workload(region.depth()) / (kDepth * tiling.split_k));
  const double products = steps * std::max(area * kDepth * 2 / 4096, costs.dense_step_cycles) /
                          (tiling.blocks_per_sm > 1 && tiling.n > 32 ? costs.dense_light_share : 1);
  const double points = area / region.products_per_point() / 128;
  // A warp's access takes its time for each of its eight rows, however few bytes it has of them.
  const double rows = rows_to_tile(region, workload);
  const double filled = rows / (std::ceil(rows / tiling.m()) * tiling.m());
  const double accesses = costs.dense_access_cycles * 32 * filled * region.products_per_point() / lanes *
                          static_cast<double>(std::ranges::count_if(region.body, is_access_of_rows));
  const double arithmetic = 4 + costs.dense_epilogue_cycles * static_cast<double>(region.body.size());
  const double epilogue = 200 + points * (arithmetic + accesses);
  const double blocks = workload(block_count(region, config.grid()));
  const double waves = tiling.blocks_per_sm > 1 ? std::ceil(blocks / workload.target.sm_count)
                                                : waves_of(region, workload, config.grid());
  double cycles = waves * (products + epilogue);
  if (tiling.ping_pong) {
    // Half of the warps have a tile's epilogue, so it takes longer.
    const double alone = costs.dense_last_turn * epilogue;
    cycles = waves * products + (waves - 1) * std::max(alone - products, 0.0) + alone;
  }
  cycles += tiling.multicast > 1 ? costs.dense_pair_cycles
            : tiling.split_k > 1 ? waves * (costs.dense_split_cycles + area / 8)
                                 : 0;
  const double left = filled * config.left_bytes();
  const double right = static_cast<double>(config.right_bytes()) / tiling.multicast;
  const double l2_rate = costs.dense_l2_bytes_per_cycle * costs.dense_cycles_per_us;
  // The ring's first lap takes one trip, however its rows lie.
  const double drawn =
      std::lerp(left * load_scale(region, costs, 0, l2_rate) + right * load_scale(region, costs, 1, l2_rate),
                left + right, std::min(tiling.stages / (waves * steps), 1.0));
  const double l2_cycles = blocks * steps * drawn / workload.target.sm_count / costs.dense_l2_bytes_per_cycle;
  // Reading L2 takes some of the power.
  const double rate = costs.dense_tensor_share / (1 + (left + right) / area / 16) * workload.target.tensor_flops;
  const double bound_us = std::max(workload.roofline_us(region.bytes(), costs.dense_memory_share, region.flops(), rate),
                                   l2_cycles / costs.dense_cycles_per_us);
  return costs.dense_start_us + blended(bound_us, cycles / costs.dense_cycles_per_us, costs.dense_blend);
}

std::vector<Candidate> dense_gemms(const Region& region, const Workload& workload) {
  constexpr size_t kMostInBetween = 3;
  const int lanes = std::max(exact_div(region.columns(), 2) ? 2 : 1, matmul_lanes(region));
  const Workload typical = workload.for_configs();
  const auto estimate = [&](const Workload& at, const WgmmaDenseConfig& config) {
    return estimate_us(region, at, config, lanes);
  };
  const auto configs_of = [&](std::span<const WgmmaTiling> tilings) {
    std::vector<WgmmaDenseConfig> configs;
    for (const WgmmaTiling& tiling : tilings) {
      const WgmmaDenseConfig config = dense_config(region, tiling, lanes, workload.target);
      // Single elements' addresses, or sums on their way to another thread, would spill these tiles' registers.
      const bool swaps_sums = lanes > 2 && !config.map_shuffles;
      if (tiling.ping_pong && (lanes == 1 || (swaps_sums && tiling.accumulators() > 128))) continue;
      if (tiling.multicast > 1 && region.is_grouped()) continue;
      // These are for work that doesn't fill the card.
      const bool is_for_little = tiling.split_k > 1 || tiling.blocks_per_sm > 1;
      if (!is_for_little || typical(block_count(region, config.grid())) <= workload.target.sm_count)
        configs.push_back(config);
    }
    return configs;
  };
  std::vector<WgmmaDenseConfig> configs = configs_of(kDenseTilings);
  double best_us = INFINITY;
  for (const WgmmaDenseConfig& config : configs) best_us = std::min(best_us, estimate(typical, config));
  std::vector<WgmmaDenseConfig> in_between = configs_of(kInBetweenTilings);
  keep_most_promising(in_between, kMostInBetween, workload, estimate);
  std::ranges::copy_if(in_between, std::back_inserter(configs),
                       [&](const WgmmaDenseConfig& config) { return estimate(typical, config) < 0.97 * best_us; });
  std::vector<Candidate> candidates;
  for (const WgmmaDenseConfig& config : configs) {
    candidates.push_back(wgmma_gemm(region, workload.target, config, lanes, dense_maps(region, config, lanes), "",
                                    estimate(workload, config)));
  }
  return candidates;
}

// Packed weights.

// The tiles that adapt to a launch's rows, by narrowing and by stream-K. Narrower ones are bound by memory.
constexpr int kNarrowestFlexible = 128;

// All that could be of use for about this many rows, still without their registers and stages.
std::vector<WgmmaPackedConfig> packed_tilings(double rows, const PackedFormat& format) {
  struct Team {
    int consumers, bands, teams;
  };
  constexpr auto kTeams = std::to_array<Team>(
      {{1, 1, 1}, {1, 1, 2}, {1, 1, 4}, {2, 1, 1}, {2, 1, 2}, {2, 2, 1}, {3, 1, 1}, {4, 1, 1}, {7, 1, 1}});
  std::vector<WgmmaPackedConfig> configs;
  const auto add = [&](const WgmmaTiling& tiling) { configs.push_back({tiling, format, tiling.n > 128 ? 1 : 2}); };
  for (const int n : {8, 16, 32, 48, 64, 80, 96, 128, 160, 192, 208, 256}) {
    if ((n >= 2 * rows && n > 8) || (n * 8 < rows && n < 64)) continue;
    if (n < 128 && !std::has_single_bit(static_cast<unsigned>(n)) && (n >= rows + 16 || 2 * n < rows)) continue;
    for (const auto& [consumers, bands, teams] : kTeams) {
      if (consumers > 4 && n > 16) continue;  // too few registers for products to overlap
      for (const int split_k : {1, 2, 4, 8}) {
        WgmmaTiling tiling{n, consumers, bands, teams, split_k};
        add(tiling);
        tiling.blocks_per_sm = 2;
        if (n <= 64) add(tiling);
      }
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

// With one width, a bucket's rows would all take as long as the next multiple of its tile. Split-K sends the sums of
// the widest, so it has fewer.
void add_widths(WgmmaPackedConfig& config, const Region& region) {
  WgmmaTiling& tiling = config.tiling;
  if (tiling.n < kNarrowestFlexible || region.domain[1].is_constant() || region.is_grouped()) return;
  tiling.widths = 1 + tiling.n * (tiling.parts() > 1 ? 2 : 3) / 8 / kWidthStep;
}

std::vector<TensorMap> packed_maps(const Region& region, const WgmmaPackedConfig& config) {
  std::vector<TensorMap> maps;
  for (int index = 0; index < config.tiling.widths; ++index) {
    maps.push_back(tile_map(region, matrix_ref(region, 0), region.domain[1], config.tiling.width(index)));
    maps.back().box_rows = min(region.domain[1], config.tiling.width(index));
  }
  return maps;
}

// The width that the kernel takes at this shape, and the tiles of its busiest block: see WgmmaGemm::best_width.
std::pair<WgmmaPackedConfig, double> width_and_waves(const Region& region, const Workload& workload,
                                                     const WgmmaPackedConfig& config) {
  const WgmmaTiling& tiling = config.tiling;
  const double grid = workload(grid_blocks(region, config, workload.target));
  const double steps = std::ceil(workload(region.depth()) / config.depth());
  const auto at_width = [&](int index) {
    const WgmmaPackedConfig narrow = narrowed(config, index);
    const double blocks = workload(block_count(region, narrow.grid()));
    if (!tiling.streams || blocks == 0)
      return std::pair(narrow, blocks > grid ? HUGE_VAL : waves_of(region, workload, narrow.grid()));
    const auto count = [](double number) { return static_cast<unsigned>(number); };
    return std::pair(narrow, tiling.deal(count(blocks), count(grid), count(steps), config.depth()).steps / steps);
  };
  return std::ranges::min(std::views::iota(0, tiling.widths) | std::views::transform(at_width), {},
                          [](const auto& each) { return each.second * WgmmaTiling::tile_cost(each.first.tiling.n); });
}

double estimate_us(const Region& region, const Workload& workload, const WgmmaPackedConfig& widest) {
  const auto [config, waves] = width_and_waves(region, workload, widest);
  // In cycles of one SM, for 16 of K. Dequantizing hides little behind the products, and one or two warpgroups leave
  // gaps.
  constexpr double kFastestFeeding = 42;
  const GemmCosts& costs = workload.costs;
  const WgmmaTiling& tiling = config.tiling;
  const double blocks = workload(block_count(region, config.grid()));
  const int groups = tiling.warpgroups() * (blocks > workload.target.sm_count ? tiling.blocks_per_sm : 1);
  const double gaps = groups == 1 ? costs.packed_lone_cycles : groups == 2 ? 4 : 0;
  const double decoding = costs.packed_decode_cycles * (config.scales_sums ? 18.0 / 22 : 1);
  const double band = std::max(std::max(tiling.n / 2, 12) + decoding + gaps,
                               costs.packed_row_cycles * tiling.n + (groups == 1 ? gaps : 0));
  const double row_scale = load_scale(region, costs, 0, costs.packed_l2_bytes_per_cycle * costs.packed_cycles_per_us);
  const double loaded = 32.0 * row_scale * tiling.n + 2.0 * config.format.bits * tiling.m();
  const double step =
      std::max({tiling.consumers * tiling.bands * band, kFastestFeeding, loaded / costs.packed_l2_bytes_per_cycle}) +
      loaded / 1000;
  const double depth = std::ceil(workload(region.depth()) / (kSlabDepth * tiling.parts())) * kSlabDepth * tiling.teams;
  const double cycles =
      waves * step * depth / 16 +
      costs.packed_ending_scale * (std::max(waves, 1.0) * ending_cycles(region, tiling) + meeting_cycles(tiling)) +
      (tiling.blocks_per_sm > 1 ? 500 : 0);
  const double bound_us = workload.roofline_us(region.bytes(), costs.packed_memory_share, region.flops(),
                                               costs.packed_tensor_share * workload.target.tensor_flops);
  return costs.packed_start_us + blended(bound_us, cycles / costs.packed_cycles_per_us, costs.packed_blend);
}

std::vector<Candidate> packed_gemms(const Region& region, const Workload& workload) {
  constexpr size_t kMostCandidates = 12;
  const Workload typical = workload.for_configs();
  std::vector<WgmmaPackedConfig> configs;
  for (WgmmaPackedConfig& config : packed_tilings(rows_to_tile(region, typical), packed_format(region))) {
    WgmmaTiling& tiling = config.tiling;
    tiling.groups = static_cast<int>(region.matmul().groups);
    if (tiling.blocks_per_sm > 1 && typical(block_count(region, config.grid())) <= workload.target.sm_count) continue;
    if (tiling.parts() > 1 && typical(region.depth()) < kSlabDepth * tiling.parts()) continue;
    if (!splits_evenly(tiling) || !fit_registers(config) || !fit_ring(config, workload.target)) continue;
    tiling.streams = tiling.n >= kNarrowestFlexible && tiling.parts() == 1 && !region.is_grouped();
    add_widths(config, region);
    configs.push_back(config);
  }
  const auto estimate = [&](const Workload& at, const WgmmaPackedConfig& config) {
    return estimate_us(region, at, config);
  };
  keep_most_promising(configs, kMostCandidates, workload, estimate);
  std::vector<Candidate> candidates;
  for (const WgmmaPackedConfig& config : configs) {
    candidates.push_back(wgmma_gemm(region, workload.target, config, matmul_lanes(region, 2),
                                    packed_maps(region, config), config.scales_sums ? ", scaling sums" : "",
                                    estimate(workload, config)));
  }
  return candidates;
}

// f32.

// Each tiling that fits, and could be of use at this shape.
std::vector<WgmmaF32Config> f32_configs(const Region& region, const Workload& workload) {
  constexpr int kMaxStages = 8;
  const bool is_packed = region.packed() != nullptr;
  WgmmaF32Config config{.format = is_packed ? packed_format(region) : PackedFormat{},
                        .left_is_batched = matrix_ref(region, 0).batch_stride != 0,
                        .right_is_batched = !is_packed && matrix_ref(region, 1).batch_stride != 0,
                        .right_is_weight = !right_weights(region).empty()};
  WgmmaTiling& tiling = config.tiling;
  std::vector<WgmmaF32Config> configs;
  // A thread has two sets of sums and three terms of its weights, and three stages must fit.
  for (const int n : {8, 16, 32, 64, 80, 96, 112}) {
    if (n > 8 && n >= 2 * workload(region.domain[1])) continue;
    for (const auto& [consumers, teams] : {std::pair(2, 1), {1, 1}, {1, 2}}) {
      for (const int split_k : {1, 2, 4, 8}) {
        tiling = {n, consumers, 1, teams, split_k};
        if (tiling.parts() > 1 && workload(region.depth()) < kSlabDepth * tiling.parts()) continue;
        if (tiling.warpgroups() > 1 && n >= 64) {
          tiling.producer_registers = 56;
          tiling.consumer_registers = 224;
        }
        tiling.inbox_in_ring = tiling.inbox_bytes() > smem_budget(workload.target, 1) / 8;
        tiling.least_smem_bytes = least_smem_bytes(workload.target, 1);
        fit_stages(config, kMaxStages, workload.target);
        if (splits_evenly(tiling) && tiling.stages > 2 * teams) configs.push_back(config);
      }
    }
  }
  return configs;
}

double estimate_us(const Region& region, const Workload& workload, const WgmmaF32Config& config) {
  // In cycles of one SM, for a stage. Its splitting and its products overlap only in part.
  constexpr int kProducts = 6;
  const GemmCosts& costs = workload.costs;
  const WgmmaTiling& tiling = config.tiling;
  const double rows = std::min<double>(workload(region.domain[1]), tiling.n);
  const double products = tiling.consumers * kProducts * 4.0 * std::max(tiling.n / 2, 16);
  const double weights = costs.f32_weights_cycles * (config.is_packed() ? costs.f32_unpacking_scale : 1) *
                         tiling.consumers * (tiling.warpgroups() == 1 ? 1.5 : 1);
  const double converting = costs.f32_rows_cycles * std::ceil(rows / (8 * WgmmaF32Config::kConverters));
  const double loading = (config.weight_bytes() + rows * WgmmaF32Config::depth() * kFloatBytes) / 40;
  const double step =
      std::max({products, weights, converting, loading}) + costs.f32_exposed_share * std::min(products, weights);
  const double steps = std::ceil(workload(region.depth()) / (WgmmaF32Config::depth() * tiling.parts())) * tiling.teams;
  const double cycles = waves_of(region, workload, config.grid()) *
                            (step * steps + costs.f32_ending_scale * ending_cycles(region, tiling)) +
                        converting + meeting_cycles(tiling);
  return costs.f32_start_us + std::max(workload.roofline_us(region.bytes(), 0.85), cycles / costs.f32_cycles_per_us);
}

std::vector<Candidate> f32_gemms(const Region& region, const Workload& workload) {
  constexpr size_t kMostCandidates = 6;
  std::vector<WgmmaF32Config> configs = f32_configs(region, workload.for_configs());
  const auto estimate = [&](const Workload& at, const WgmmaF32Config& config) {
    return estimate_us(region, at, config);
  };
  keep_most_promising(configs, kMostCandidates, workload, estimate);
  std::vector<Candidate> candidates;
  for (const WgmmaF32Config& config : configs) {
    std::vector maps{tile_map(region, matrix_ref(region, 0), region.domain[1], config.tiling.n)};
    maps.front().box_rows = min(region.domain[1], config.tiling.n);
    if (!config.is_packed())
      maps.push_back(tile_map(region, matrix_ref(region, 1), region.columns(), config.tiling.m()));
    candidates.push_back(
        wgmma_gemm(region, workload.target, config, matmul_lanes(region, 2), maps, "", estimate(workload, config)));
  }
  return candidates;
}

}  // namespace

std::vector<Candidate> native_wgmma_gemms(const Region& region, const Workload& workload) {
  if (!workload.target.has_wgmma || !workload.target.has_tma) return {};
  if (suits_dense_loaders(region)) return dense_gemms(region, workload);
  if (suits_packed_loaders(region)) return packed_gemms(region, workload);
  return suits_f32_loader(region) ? f32_gemms(region, workload) : std::vector<Candidate>();
}

}  // namespace braze
