// Attention's candidates: a kernel for tiles of queries and, over pages, others for sequences with few tokens.
#include "braze/backends/native/attention.h"

#include <algorithm>
#include <cmath>

#include "braze/backends/cache_append.h"
#include "braze/backends/codegen/attention_functors.h"
#include "braze/backends/codegen/program_printer.h"
#include "braze/backends/typical_lengths.h"
#include "braze/support/arithmetic.h"

namespace braze {
namespace {

// One head's work at the typical lengths. Tiles past the edges cost as much as whole ones.
struct TileCounts {
  double tiles = 0;
  double steps = 0;    // tiles of keys, for all of those
  double longest = 0;  // the most steps of any
};

TileCounts count_tiles(const Region& region, const Workload& workload, int64_t tile_queries, int64_t tile_keys) {
  constexpr int64_t kMostSamples = 64;
  const KeyBand& band = region.attention().band;
  const auto reach = [&](const std::optional<Dim>& limit) {
    return limit ? limit->evaluate(workload.symbols) : kMaxExtent;
  };
  const int64_t before = reach(band.before);
  const int64_t after = reach(band.after);
  TileCounts counts;
  for (const auto& [rows, keys] : typical_sequences(region, workload.symbols)) {
    if (region.paged() != nullptr && rows <= region.paged()->skipped_tokens) continue;
    const int64_t each = ceil_divide(std::max<int64_t>(rows, 1), tile_queries * kMostSamples);
    for (int64_t top = 0; top < rows; top += each * tile_queries) {
      const int64_t first = std::clamp<int64_t>(top + keys - rows - before, 0, keys);
      const int64_t end = std::clamp<int64_t>(top + tile_queries + keys - rows + after, first, keys);
      const int64_t steps = std::max<int64_t>(ceil_divide(end, tile_keys) - first / tile_keys, 1);
      counts.tiles += static_cast<double>(each);
      counts.steps += static_cast<double>(each * steps);
      counts.longest = std::max(counts.longest, static_cast<double>(steps));
    }
  }
  return counts;
}

// A warp takes one query's keys in turn.
Candidate plain_attention(const Region& region, const Workload& workload) {
  constexpr int kWarps = 4;
  constexpr int64_t kMaxColumns = 128;
  constexpr double kShareOfPeak = 0.005;
  constexpr double kKeyUs = 0.1;
  const int64_t columns = round_up(std::clamp<int64_t>(region.domain[2].bounds().max, 1, kMaxColumns), kWarpSize);
  KernelWriter writer(region);
  write_attention(writer, 1);
  const Dim passes = ceil_div(region.domain[2], columns);
  const TileCounts counts = count_tiles(region, workload, 1, 1);
  const double flops = 2 * counts.steps * workload(region.domain[0] * (passes * region.depth() + region.domain[2]));
  return native_candidate(
      writer, PlainAttentionConfig{kWarps, static_cast<int>(columns)}, "",
      {.blocks = ceil_div(region.domain[0] * region.domain[1] * passes, kWarps)},
      2 + workload.estimate_us(region.bytes(), 0.3) +
          std::max(1e6 * flops / (kShareOfPeak * workload.target.f32_flops), kKeyUs * counts.longest));
}

// The tensor-core kernels move 16 bytes at a time.
bool suits_tensor_cores(const Region& region) {
  constexpr int64_t kMaxHead = 512;
  const auto is_head_size = [](Dim size) {
    return size.is_constant() && size.value() > 0 && size.value() <= kMaxHead && size.value() % 8 == 0;
  };
  const auto is_aligned = [](const Matrix& matrix) {
    return exact_div(matrix.base, 8) && exact_div(matrix.row_stride, 8);
  };
  return region.matrix_type() != DType::kF64 && is_head_size(region.depth()) && is_head_size(region.domain[2]) &&
         std::ranges::all_of(region.matrices(), is_aligned);
}

std::vector<Candidate> tile_attentions(const Region& region, const Workload& workload) {
  if (!suits_tensor_cores(region)) return {};
  std::vector<Candidate> candidates = flash_attentions(region, workload);
  if (workload.target.has_wgmma) std::ranges::move(wgmma_attentions(region, workload), std::back_inserter(candidates));
  return candidates;
}

// The two have their workspaces after the region's buffers, those of `decode` first.
Candidate joined(Candidate decode, const Candidate& tiles) {
  decode.name += ", and " + tiles.name;
  decode.estimate_us += tiles.estimate_us;
  decode.workspaces.insert(decode.workspaces.end(), tiles.workspaces.begin(), tiles.workspaces.end());
  decode.launches.insert(decode.launches.end(), tiles.launches.begin(), tiles.launches.end());
  decode.launches.back().suffix = " (prompts)";
  return decode;
}

// A step may have sequences of any lengths, so each candidate has a kernel for each kind. The typical step has one
// kind, and only the kernel for that varies. Decoding comes first, since it reads the cache before it waits.
std::vector<Candidate> paged_attentions(const Region& region, const Workload& workload) {
  if (!suits_decode_attention(region)) return attend_after_append(region, workload, tile_attentions);
  const std::optional<PlannedLaunch> drafts = draft_attention(region, workload);
  const bool has_prompts = workload(region.domain[1]) > workload(region.sequences());
  std::vector<Candidate> candidates;
  for (Candidate& decode : decode_attentions(region, workload, has_prompts)) {
    Region rest = region;
    for (const TensorType& workspace : decode.workspaces) rest.buffers.push_back({workspace});
    std::get<PagedOperands>(rest.attention().operands).skipped_tokens = drafts ? DecodeAttentionConfig::kMostTokens : 1;
    if (drafts) decode.launches.push_back(*drafts);
    std::vector<Candidate> all = attend_after_append(std::move(rest), workload, tile_attentions);
    if (has_prompts) {
      decode.estimate_us = workload.estimate_us(0, 1);
      for (const Candidate& tiles : all) candidates.push_back(joined(decode, tiles));
    } else if (!all.empty()) {
      Candidate& tiles = *std::ranges::min_element(all, {}, &Candidate::estimate_us);
      tiles.estimate_us = 0;
      candidates.push_back(joined(decode, tiles));
    }
  }
  return candidates;
}

std::vector<Candidate> only_plain(const Region& region, const Workload& workload) {
  return {plain_attention(region, workload)};
}

}  // namespace

AttentionTiles attention_tiles(const Region& region, int queries, int keys, int column_step, int most_columns) {
  const int64_t parts = ceil_divide(region.domain[2].value(), int64_t{most_columns});
  return {.queries = queries,
          .keys = keys,
          .depth = static_cast<int>(round_up(region.depth().value(), 16)),
          .columns = static_cast<int>(round_up(ceil_divide(region.domain[2].value(), parts), column_step)),
          .column_parts = static_cast<int>(parts),
          .element_bytes = static_cast<int>(size_of(region.matrix_type()))};
}

Candidate tiled_attention(KernelWriter& writer, const Workload& workload, const NativeConfig& config,
                          const AttentionTiles& tiles, const std::string& variant, KernelCall call,
                          const TilePace& pace) {
  const Region& region = writer.region();
  write_attention(writer, widest_vector(region.body, region.domain[2], 4));
  write_hidden_keys(writer);
  call.blocks = region.domain[0] * tiles.column_parts * query_tiles(region, tiles.queries);

  TileCounts counts = count_tiles(region, workload, tiles.queries, tiles.keys);
  if (counts.tiles == 0) counts = {1, 4, 4};  // the typical step only decodes, so the others in its bucket are short
  const double heads = workload(region.domain[0]) * tiles.column_parts;
  const double sm_count = workload.target.sm_count;
  constexpr double kL2Speedup = 2.2;  // over memory
  const double step_elements = (tiles.depth + tiles.columns) * tiles.keys;
  const double step_us = 1e6 * sm_count * step_elements *
                         std::max(2 * tiles.queries / (pace.tensor_share * workload.target.tensor_flops),
                                  tiles.element_bytes / (kL2Speedup * workload.target.bytes_per_second));
  // Tiles of one length go in whole waves. Those of many lengths even out.
  const double per_sm = heads * counts.tiles / sm_count;
  const double rounds = counts.steps < counts.tiles * counts.longest ? per_sm : std::ceil(per_sm);
  const double busiest_us =
      std::max(rounds * (counts.steps / counts.tiles * step_us + pace.tile_us / pace.blocks_per_sm),
               counts.longest * step_us / pace.lone_share + pace.tile_us);
  return native_candidate(
      writer, config, fmt::format("{}x{}, {}", tiles.queries, tiles.keys, variant), std::move(call),
      std::max(workload.estimate_us(region.bytes(), 0.8), workload.estimate_us(0, 1) + busiest_us) + 0.05 * busiest_us);
}

std::vector<Candidate> native_attentions(const Region& region, const Workload& workload) {
  const bool is_paged = region.paged() != nullptr;
  std::vector<Candidate> candidates =
      is_paged ? attend_after_append(region, workload, only_plain) : only_plain(region, workload);
  std::ranges::move(is_paged ? paged_attentions(region, workload) : tile_attentions(region, workload),
                    std::back_inserter(candidates));
  // However small the typical shape, the bucket's others may not be.
  for (const Candidate& other : std::span(candidates).subspan(1))
    candidates[0].estimate_us = std::max(candidates[0].estimate_us, 1.01 * other.estimate_us);
  return candidates;
}

}  // namespace braze
