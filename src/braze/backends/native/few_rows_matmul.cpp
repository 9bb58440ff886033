// Schedules for matmuls of few rows.
#include "braze/backends/native/few_rows_matmul.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "braze/backends/codegen/functors.h"
#include "braze/backends/native/native.h"
#include "braze/backends/native/packed_bytes.h"

namespace braze {
namespace {

constexpr int64_t kFewRows = 256;
constexpr int kMaxTokens = 128;

int64_t stage_bytes(const MmaTiling& tiling) { return tiling.weight_bytes + int64_t{2} * tiling.tokens * tiling.depth; }

Dim blocks_of(const Region& region, const MmaTiling& tiling) {
  return region.domain[0] * ceil_div(region.domain[1], tiling.tokens) * ceil_div(region.columns(), tiling.channels) *
         tiling.split;
}

double estimate_us(const Region& region, const Workload& workload, const MmaTiling& tiling) {
  // In cycles of one multiprocessor, of which there are about 1,600 in a microsecond.
  const Target& target = workload.target;
  const double steps = std::ceil(workload(region.depth()) / (tiling.depth * tiling.split));
  const double depth = steps * tiling.depth;
  const double area = tiling.channels * tiling.tokens;
  const double loading = steps * static_cast<double>(stage_bytes(tiling)) / 30;
  const double products = 2 * area * depth / std::min(2300.0, target.tensor_flops / target.sm_count / 1.6e9);
  const double decoding = area * depth / (16 * 16 * tiling.warp_tokens) * tiling.decoding / 2.5;
  const double arithmetic = std::max(products, decoding) + 0.4 * std::min(products, decoding);
  const double weight_reads = steps * static_cast<double>(tiling.weight_bytes) * tiling.tokens / tiling.warp_tokens;
  const double fragments = (weight_reads + 2 * area * depth / tiling.warp_channels) / 128;
  const double adding = area * (tiling.depth_warps() + 2) / 24 + (tiling.split > 1 ? 700 + area / 8 : 0);
  const Dim blocks = blocks_of(region, tiling);
  const double blocks_each = std::ceil(workload(blocks) / target.sm_count);
  const double cycles = blocks_each * (std::max({loading, arithmetic, fragments}) + 40 * steps + adding);
  const double memory_share = 0.85 * occupancy(workload, blocks, 0.9);
  return std::max(workload.estimate_us(region.bytes(), memory_share), 2 + cycles / 1600) + cycles / 16000;
}

std::optional<Candidate> mma_matmul(const Region& region, const Workload& workload, std::string_view skeleton,
                                    const MmaTiling& tiling) {
  constexpr int64_t kMaxStages = 8;
  // All blocks together should not prefetch more than stays in L2.
  constexpr int64_t kPrefetchBytes = 128 << 10;
  const int64_t partial_bytes = int64_t{4} * tiling.depth_warps() * tiling.tokens * (tiling.channels + 4);
  const int64_t inbox_bytes = tiling.split > 1 ? int64_t{4} * tiling.tokens * tiling.channels : 0;
  // Half of a multiprocessor's, where that is enough, so that the next launch can start beside this one.
  const int64_t most = workload.target.shared_memory_bytes - inbox_bytes;
  const int64_t half = workload.target.shared_memory_bytes / 2 - 1024 - inbox_bytes;
  const int64_t stages = std::clamp<int64_t>(std::max(half, partial_bytes) / stage_bytes(tiling), 3, kMaxStages);
  const int64_t working_bytes = std::max(stages * stage_bytes(tiling), partial_bytes);
  if (working_bytes > most) return std::nullopt;

  const std::vector<int> right = right_buffers(region);
  const bool is_weight = std::ranges::all_of(right, [&](int buffer) { return region.buffers[buffer].is_weight; });
  KernelWriter writer(region);
  write_pipelined_matmul(writer, matmul_lanes(region));
  writer.add_schedule("kChannels", tiling.channels);
  writer.add_schedule("kTokens", tiling.tokens);
  writer.add_schedule("kWarpChannels", tiling.warp_channels);
  writer.add_schedule("kWarpTokens", tiling.warp_tokens);
  writer.add_schedule("kDepth", tiling.depth);
  writer.add_schedule("kSplit", tiling.split);
  writer.add_schedule("kStages", stages);
  writer.add_schedule("kSharedBytes", working_bytes + inbox_bytes);
  writer.add_schedule("kPrefetchDepth", kPrefetchBytes * tiling.depth / tiling.weight_bytes);
  writer.add_schedule("kRightIsWeight", is_weight ? 1 : 0);
  // A block that is alone anyway may as well have all the registers.
  writer.add_schedule("kResidentBlocks", region.packed() && working_bytes > half ? 1 : 2);
  writer.add_schedule("kWaitsItself", 1);
  KernelCall call{.blocks = blocks_of(region, tiling),
                  .threads = MmaTiling::kWarps * kWarp,
                  .scratch_bytes = working_bytes + inbox_bytes,
                  .cluster = tiling.split};
  if (is_weight) call.early_reads = right;
  const std::string variant = fmt::format("{}x{}{}", tiling.tokens, tiling.channels,
                                          tiling.split > 1 ? fmt::format(", K over {} blocks", tiling.split) : "");
  return native_candidate(writer, skeleton, variant, std::move(call), estimate_us(region, workload, tiling));
}

}  // namespace

std::vector<Candidate> mma_matmuls(const Region& region, const Workload& workload, std::string_view skeleton,
                                   const std::function<std::optional<MmaTiling>(int channels, int tokens)>& tile) {
  const auto rows = static_cast<int64_t>(workload(region.domain[1]));
  const size_t most_candidates = rows > kFewRows ? 4 : 8;
  const auto widest = static_cast<int>(std::clamp<uint64_t>(std::bit_ceil(static_cast<uint64_t>(rows)), 8, kMaxTokens));
  const int most_split = workload.target.has_clusters ? 8 : 1;
  std::vector<MmaTiling> tilings;
  for (int tokens = widest; tokens >= std::max(widest / 4, std::min(widest, 16)); tokens /= 2) {
    for (const int channels : {16, 32, 64, 128, 256}) {
      for (auto tiling = tile(channels, tokens); tiling && tiling->split <= most_split; tiling->split *= 2) {
        tilings.push_back(*tiling);
      }
    }
  }
  std::ranges::stable_sort(tilings, {}, [&](const MmaTiling& tiling) { return estimate_us(region, workload, tiling); });
  std::vector<Candidate> candidates;
  for (const MmaTiling& tiling : tilings) {
    if (candidates.size() == most_candidates) break;
    if (auto candidate = mma_matmul(region, workload, skeleton, tiling)) candidates.push_back(std::move(*candidate));
  }
  return candidates;
}

std::vector<Candidate> native_few_rows_matmuls(const Region& region, const Workload& workload) {
  if (workload(region.domain[1]) > kFewRows || !suits_tensor_cores(region) || !exact_div(region.depth(), 8)) return {};
  return mma_matmuls(region, workload, "few_rows_matmul", [](int channels, int tokens) -> std::optional<MmaTiling> {
    if (channels > 128) return std::nullopt;
    MmaTiling tiling{channels, tokens, std::min(channels, 64), std::min(tokens, 32)};
    tiling.depth = std::max(64, 32 * tiling.depth_warps());
    tiling.weight_bytes = int64_t{2} * channels * tiling.depth;
    return tiling;
  });
}

}  // namespace braze
