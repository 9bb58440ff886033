// Configs of attention for Hopper.
#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "braze/backends/codegen/attention_functors.h"
#include "braze/backends/native/attention.h"

namespace braze {
namespace {

// For each number of consumers, the widest tiles of keys that fit are tried.
constexpr auto kKeyTiles = std::to_array({176, 128, 96, 80, 64, 32});
constexpr int kKeyTilesTried = 2;

TensorMap head_map(const Region& region, const Matrix& matrix, Dim width, Dim rows, int box_rows) {
  constexpr int64_t kStep = WgmmaAttentionConfig::kOffsetStep;
  constexpr int64_t kLow = WgmmaAttentionConfig::kLowOffsets;
  const Dim high = ceil_div(product(region.buffers[matrix.buffer].type.shape), kStep * kLow);
  return {{matrix.buffer},
          region.matrix_type(),
          {width, rows, kLow, high, 1},
          {matrix.row_stride, kStep, kStep * kLow, kStep * kLow},
          {kSwizzleWidth, box_rows, 1, 1, 1},
          kSwizzleRowBytes};
}

// A box is a swizzle's width of one head, for some keys of one page.
TensorMap page_map(const Region& region, int box_keys) {
  const auto& [dtype, cache] = region.buffers[region.paged()->cache].type;
  return {{region.paged()->cache},
          dtype,
          {cache[4], cache[3], cache[0] * cache[1] * cache[2]},
          {cache[4], cache[3] * cache[4]},
          {static_cast<int>(kSwizzleRowBytes / size_of(dtype)), box_keys, 1},
          kSwizzleRowBytes};
}

std::vector<TensorMap> tensor_maps(KernelWriter& writer, const WgmmaAttentionConfig& config) {
  const AttentionTiles& tiles = config.tiles;
  const Region& region = writer.region();
  const std::vector<Matrix> matrices = attention_matrices(region);
  for (size_t i = 0; i < matrices.size(); ++i)
    writer.add_pointer(fmt::format("{}_buffer", "qkv"[i]), writer.read_buffer(matrices[i].buffer));
  const TensorMap q = head_map(region, matrices[0], region.depth(), region.domain[1], tiles.queries);
  if (region.paged() != nullptr) return {q, page_map(region, config.box_keys), page_map(region, config.box_keys)};
  const Dim keys = region.attention().keys;
  return {q, head_map(region, matrices[1], region.depth(), keys, tiles.keys),
          head_map(region, matrices[2], region.domain[2], keys, tiles.keys)};
}

int box_keys(const Region& region, int keys) {
  if (region.paged() == nullptr) return keys;
  return static_cast<int>(std::gcd(region.buffers[region.paged()->cache].type.shape[3].value(), keys));
}

// With as many stages as fit and help.
std::optional<WgmmaAttentionConfig> fitted(const Region& region, const Target& target, const AttentionTiles& tiles,
                                           int blocks_per_sm) {
  // A score program that loads takes more.
  const int other_registers = std::ranges::any_of(region.attention().score, &Instruction::is<Load>) ? 48 : 32;
  for (const auto& [stages, query_stages] : {std::pair{3, 2}, {2, 2}, {2, 1}}) {
    const WgmmaAttentionConfig config{tiles,
                                      stages,
                                      query_stages,
                                      blocks_per_sm,
                                      only_stores_vectors(region),
                                      region.has_fp8_cache(),
                                      box_keys(region, tiles.keys)};
    if (tiles.columns / 2 + tiles.keys * 3 / 4 + other_registers > config.consumer_registers()) break;
    if (config.launch().smem_bytes <= smem_budget(target, blocks_per_sm)) return config;
  }
  return std::nullopt;
}

// The softmax takes as long for small heads as for large, and hides better the more warpgroups an SM has.
TilePace pace_of(const WgmmaAttentionConfig& config) {
  const AttentionTiles& tiles = config.tiles;
  const int warpgroups = config.consumers() * config.blocks_per_sm;
  const double softmax = (warpgroups == 1 ? 150.0 : warpgroups == 2 ? 75.0 : 55.0) * (1 + 32.0 / tiles.keys);
  const double work = tiles.depth + tiles.columns;
  return {0.88 * work / (work + softmax), config.blocks_per_sm, config.blocks_per_sm > 1 ? 0.75 : 1,
          config.query_stages > 1 ? 0.8 : 1.1};
}

bool pairs_fill_the_card(const Region& region, const Workload& workload, const WgmmaAttentionConfig& config) {
  constexpr double kMostTiles = 8;  // of a head
  const Attention& attention = region.attention();
  if (attention.cu_seqlens || attention.band.before || !attention.band.after) return false;
  const double tiles = workload(query_tiles(region, config.tiles.queries));
  const double pairs = workload(region.domain[0]) * config.tiles.column_parts * tiles / 2;
  const double waves = pairs / (workload.target.sm_count * config.blocks_per_sm);
  return tiles <= kMostTiles && std::fmod(tiles, 2) == 0 && waves > 0.9 * std::ceil(waves);
}

Candidate candidate_for(const Region& region, const Workload& workload, const WgmmaAttentionConfig& config) {
  KernelWriter writer(region);
  if (config.stages_results) write_result_address(writer);
  if (region.paged() != nullptr) writer.add_pointer("tickets", writer.written_buffer(region.paged()->tickets));
  KernelCall call{.tensor_maps = tensor_maps(writer, config), .is_persistent = true};
  if (const PagedOperands* paged = region.paged())
    call.early_reads = {*region.attention().cu_seqlens, paged->kv_lengths, paged->block_table};
  const std::string variant = fmt::format("{} stages{}{}", config.stages, config.blocks_per_sm > 1 ? ", light" : "",
                                          config.takes_pairs ? ", tiles in pairs" : "");
  Candidate candidate =
      tiled_attention(writer, workload, config, config.tiles, variant, std::move(call), pace_of(config));
  // Pairs fill the card only at some of a bucket's shapes, so they must win by measurement.
  if (config.takes_pairs) candidate.estimate_us *= 1.01;
  return candidate;
}

}  // namespace

std::vector<Candidate> wgmma_attentions(const Region& region, const Workload& workload) {
  std::vector<Candidate> candidates;
  if (!is_half(region.matrix_type())) return candidates;
  // Codes are widened in place, a whole row of the swizzle at a time, by warps that only a larger block has.
  if (region.has_fp8_cache() && region.depth() != 128 && region.depth() != 256) return candidates;
  for (int tilings = 0; const auto& [consumers, blocks_per_sm] : {std::pair{2, 1}, {3, 1}, {1, 2}, {1, 1}}) {
    if (consumers == 1 && region.has_fp8_cache()) break;
    if (consumers * blocks_per_sm == 1 && tilings > kKeyTilesTried) break;
    for (int tried = 0; const int keys : kKeyTiles) {
      const AttentionTiles tiles = attention_tiles(region, 64 * consumers, keys, kSwizzleWidth, 256);
      std::optional<WgmmaAttentionConfig> config = fitted(region, workload.target, tiles, blocks_per_sm);
      if (!config || config->box_keys % 8 != 0 || (keys < 64 && !candidates.empty())) continue;
      candidates.push_back(candidate_for(region, workload, *config));
      ++tilings;
      config->takes_pairs = true;
      if (tried == 0 && pairs_fill_the_card(region, workload, *config))
        candidates.push_back(candidate_for(region, workload, *config));
      if (++tried == kKeyTilesTried) break;
    }
  }
  return candidates;
}

}  // namespace braze
