// Configs of the mma.sync GEMM.
#include <algorithm>
#include <bit>
#include <cmath>

#include "braze/backends/codegen/functors.h"
#include "braze/backends/native/gemm.h"
#include "braze/backends/native/kernels/gemm/mma_configs.h"

namespace braze {
namespace {

constexpr int64_t kFewRows = 256;
constexpr int kMaxTokens = 128;

// The instructions that it takes to make an A fragment.
double decoding_instructions(const Region& region) {
  if (region.packed() == nullptr) return 0;
  const WeightFormat& format = region.packed()->format;
  const bool goes_through_f32 = format.bits == 8 && region.matrix_type() == DType::kBF16;
  return (goes_through_f32 ? 26 : 15) + (format.zeros == Zeros::kFractional ? 4 : 0);
}

double estimate_us(const Region& region, const Workload& workload, const MmaTiling& tiling, int weight_bytes) {
  // In cycles of one SM.
  const GemmCosts& costs = workload.costs;
  const Target& target = workload.target;
  const double steps = std::ceil(workload(region.depth()) / (tiling.depth * tiling.split_k));
  const double depth = steps * tiling.depth;
  const double area = tiling.channels * tiling.tokens;
  const double whole_steps = workload(region.depth()) / (tiling.depth * tiling.split_k);
  const double loading = whole_steps * tiling.stage_bytes(weight_bytes) / costs.mma_l2_bytes_per_cycle *
                         (exact_div(region.depth(), kSwizzleWidth) ? 1 : costs.mma_straddling_scale);
  const double products = 2 * area * depth / std::min(2300.0, target.tensor_flops / target.sm_count / 1.6e9);
  const double decoding =
      area * depth / (16 * 16 * tiling.warp_tokens) * decoding_instructions(region) * costs.mma_decode_cycles;
  const double arithmetic = std::max(products, decoding) + costs.mma_exposed_share * std::min(products, decoding);
  const double weight_reads = steps * weight_bytes * tiling.tokens / tiling.warp_tokens;
  const double fragments = (weight_reads + 2 * area * depth / tiling.warp_channels) / 128;
  const double adding =
      area * (tiling.depth_warps() + 2) * costs.mma_adding_cycles + (tiling.split_k > 1 ? area / 8 : 0);
  const double blocks_each = waves_of(region, workload, tiling.grid());
  const double cycles =
      blocks_each * (std::max({loading, arithmetic, fragments}) + costs.mma_step_cycles * steps + adding);
  const double memory_us = workload.roofline_us(region.bytes(), costs.mma_memory_share);
  return costs.mma_start_us + costs.mma_split_us * std::sqrt(std::log2(tiling.split_k)) +
         blended(memory_us, cycles / costs.mma_cycles_per_us, costs.mma_blend);
}

// Fills in the rest of a tiling. False if it doesn't fit.
bool fit_stages(MmaTiling& tiling, int weight_bytes, const Region& region, const Target& target) {
  constexpr int64_t kMaxStages = 8;
  // All blocks together should not prefetch more than stays in L2.
  constexpr int kPrefetchBytes = 128 << 10;
  // Half of an SM's, where that is enough, so that the next launch can start beside this one.
  const int64_t half = smem_budget(target, 2);
  tiling.groups = static_cast<int>(region.matmul().groups);
  const int64_t room =
      std::max<int64_t>(half - tiling.inbox_bytes() - tiling.grid().table_bytes(), tiling.partial_bytes());
  tiling.stages = static_cast<int>(std::clamp<int64_t>(room / tiling.stage_bytes(weight_bytes), 3, kMaxStages));
  tiling.prefetch_depth = kPrefetchBytes * tiling.depth / weight_bytes;
  tiling.right_is_weight = !right_weights(region).empty();
  const int64_t bytes = tiling.launch(weight_bytes).smem_bytes;
  // A block that is alone anyway may as well have all the registers.
  tiling.blocks_per_sm = region.packed() != nullptr && bytes > half ? 1 : 2;
  return bytes <= smem_budget(target, 1);
}

// The most promising of the configs that `tile` gives, each with K split in every way that the target allows.
template <class Config>
std::vector<Candidate> mma_gemms(const Region& region, const Workload& workload,
                                 std::optional<Config> (*tile)(const Region&, int channels, int tokens)) {
  const auto rows = static_cast<int64_t>(rows_to_tile(region, workload.for_configs()));
  const size_t most_candidates = rows > kFewRows ? 4 : 8;
  const auto widest = static_cast<int>(std::clamp<uint64_t>(std::bit_ceil(static_cast<uint64_t>(rows)), 8, kMaxTokens));
  const int most_split = workload.target.has_clusters ? 8 : 1;
  std::vector<Config> configs;
  for (int tokens = widest; tokens >= std::max(widest / 4, std::min(widest, 16)); tokens /= 2) {
    for (const int channels : {16, 32, 64, 128, 256}) {
      std::optional<Config> config = tile(region, channels, tokens);
      for (; config && config->tiling.split_k <= most_split; config->tiling.split_k *= 2) {
        if (fit_stages(config->tiling, config->weight_bytes(), region, workload.target)) configs.push_back(*config);
      }
    }
  }
  const auto estimate = [&](const Workload& at, const Config& config) {
    return estimate_us(region, at, config.tiling, config.weight_bytes());
  };
  keep_most_promising(configs, most_candidates, workload, estimate);
  std::vector<Candidate> candidates;
  for (const Config& config : configs) {
    const MmaTiling& tiling = config.tiling;
    KernelWriter writer(region);
    write_pipelined_matmul(writer, matmul_lanes(region));
    candidates.push_back(native_candidate(
        writer, config, fmt::format("{}x{}{}", tiling.tokens, tiling.channels, split_k_name(tiling.split_k)),
        {.blocks = block_count(region, tiling.grid()), .early_reads = right_weights(region)},
        estimate(workload, config)));
  }
  return candidates;
}

std::optional<MmaDenseConfig> dense_tile(const Region& /*region*/, int channels, int tokens) {
  if (channels > 128) return std::nullopt;
  MmaTiling tiling{channels, tokens, std::min(channels, 64), std::min(tokens, 32)};
  tiling.depth = std::max(kSwizzleWidth, MmaDenseConfig::kTurnDepth * tiling.depth_warps());
  return MmaDenseConfig{tiling};
}

std::optional<MmaPackedConfig> packed_tile(const Region& region, int channels, int tokens) {
  if (channels < 2 * kStripChannels) return std::nullopt;
  // A warp takes many tokens, so that few warps decode the same weights. At most four share a stage's K.
  const bool is_wide = tokens <= 32 || (channels == 256 && tokens == 128);
  MmaTiling tiling{channels, tokens, std::min(channels / 2, is_wide ? 64 : 32), std::min(tokens, 64)};
  tiling.depth = MmaPackedConfig::kTurnDepth * tiling.depth_warps();
  return MmaPackedConfig{tiling, packed_format(region)};
}

}  // namespace

std::vector<Candidate> native_mma_gemms(const Region& region, const Workload& workload) {
  if (suits_packed_loaders(region)) {
    std::vector<Candidate> candidates = mma_gemms(region, workload, packed_tile);
    for (Candidate& candidate : candidates) candidate.is_outclassed = workload.target.has_wgmma && !region.is_grouped();
    return candidates;
  }
  // No library takes groups.
  const bool has_better = !region.is_grouped() && workload.for_configs()(region.domain[1]) > kFewRows;
  if (has_better || !suits_dense_loaders(region) || !exact_div(region.depth(), 8)) return {};
  return mma_gemms(region, workload, dense_tile);
}

}  // namespace braze
