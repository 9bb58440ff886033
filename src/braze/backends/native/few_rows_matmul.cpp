// Schedules for matmuls of few rows.
#include <algorithm>
#include <bit>
#include <cmath>

#include "braze/backends/codegen/functors.h"
#include "braze/backends/codegen/program_printer.h"
#include "braze/backends/library_gemm.h"
#include "braze/backends/native/native.h"

namespace braze {
namespace {

constexpr int kWarps = 8;
constexpr int64_t kMaxRows = 256;
constexpr int kMaxTokens = 128;

struct Tiling {
  int channels;
  int tokens;
  int split;  // blocks that share K

  int warp_channels() const { return std::min(channels, 64); }
  int warp_tokens() const { return std::min(tokens, 32); }
  int depth_warps() const { return kWarps / (channels / warp_channels() * (tokens / warp_tokens())); }
  int depth() const { return std::max(64, 32 * depth_warps()); }
  int64_t stage_bytes() const { return int64_t{channels + tokens} * 2 * depth(); }
  int64_t partial_bytes() const { return int64_t{4} * depth_warps() * tokens * (channels + 4); }
  int64_t inbox_bytes() const { return split > 1 ? int64_t{4} * tokens * channels : 0; }

  Dim blocks(const Region& region) const {
    return region.domain[0] * ceil_div(region.domain[1], tokens) * ceil_div(region.domain[2], channels) * split;
  }
};

double estimate_us(const Region& region, const Workload& workload, const Tiling& tiling) {
  // In cycles of one multiprocessor, of which there are about 1,600 in a microsecond.
  const Target& target = workload.target;
  const double steps = std::ceil(workload(region.depth) / (tiling.depth() * tiling.split));
  const double depth = steps * tiling.depth();
  const double area = tiling.channels * tiling.tokens;
  const double loading = 2 * depth * (tiling.channels + tiling.tokens) / 30;
  const double products = 2 * area * depth / std::min(2300.0, target.tensor_flops / target.multiprocessors / 1.6e9);
  const double fragments = area * depth * (1.0 / tiling.warp_channels() + 1.0 / tiling.warp_tokens()) / 64;
  const double adding = area * (tiling.depth_warps() + 2) / 24 + (tiling.split > 1 ? 700 + area / 8 : 0);
  const double blocks_each = std::ceil(workload(tiling.blocks(region)) / target.multiprocessors);
  const double cycles = blocks_each * (std::max({loading, products, fragments}) + 40 * steps + adding);
  const double memory_share = 0.85 * occupancy(workload, tiling.blocks(region), 0.9);
  return std::max(workload.estimate_us(region.bytes(), memory_share), 2 + cycles / 1600) + cycles / 16000;
}

std::optional<Candidate> few_rows_matmul(const Region& region, const Workload& workload, const Tiling& tiling) {
  constexpr int64_t kMaxStages = 8;
  // All blocks together should not prefetch more than stays in L2.
  constexpr int64_t kPrefetchBytes = 128 << 10;
  // Half of a multiprocessor's, where that is enough, so that the next launch can start beside this one.
  const int64_t most = workload.target.shared_memory_bytes - tiling.inbox_bytes();
  const int64_t half = workload.target.shared_memory_bytes / 2 - 1024 - tiling.inbox_bytes();
  const int64_t stages = std::clamp<int64_t>(half / tiling.stage_bytes(), 3, kMaxStages);
  const int64_t working_bytes = std::max(stages * tiling.stage_bytes(), tiling.partial_bytes());
  if (working_bytes > most) return std::nullopt;

  const int weight = region.matrices[1].buffer;
  KernelWriter writer(region);
  write_pipelined_matmul(writer, widest_vector(region.body, region.domain[2]));
  writer.add_schedule("kChannels", tiling.channels);
  writer.add_schedule("kTokens", tiling.tokens);
  writer.add_schedule("kWarpChannels", tiling.warp_channels());
  writer.add_schedule("kWarpTokens", tiling.warp_tokens());
  writer.add_schedule("kDepth", tiling.depth());
  writer.add_schedule("kSplit", tiling.split);
  writer.add_schedule("kStages", stages);
  writer.add_schedule("kSharedBytes", working_bytes + tiling.inbox_bytes());
  writer.add_schedule("kPrefetchDepth", kPrefetchBytes / 2 / tiling.channels);
  writer.add_schedule("kRightIsWeight", region.buffers[weight].is_weight ? 1 : 0);
  writer.add_schedule("kResidentBlocks", 2);
  writer.add_schedule("kWaitsItself", 1);
  KernelCall call{.blocks = tiling.blocks(region),
                  .threads = kWarps * 32,
                  .scratch_bytes = working_bytes + tiling.inbox_bytes(),
                  .cluster = tiling.split};
  if (region.buffers[weight].is_weight) call.early_reads = {weight};
  const std::string variant = fmt::format("{}x{}{}", tiling.tokens, tiling.channels,
                                          tiling.split > 1 ? fmt::format(", K over {} blocks", tiling.split) : "");
  return native_candidate(writer, "few_rows_matmul", variant, std::move(call), estimate_us(region, workload, tiling));
}

}  // namespace

std::vector<Candidate> native_few_rows_matmuls(const Region& region, const Workload& workload) {
  constexpr size_t kMostCandidates = 8;
  const auto rows = static_cast<int64_t>(workload(region.domain[1]));
  if (rows > kMaxRows || !suits_tensor_cores(region) || !exact_div(region.depth, 8)) return {};
  const int widest = std::clamp(static_cast<int>(std::bit_ceil(static_cast<uint64_t>(rows))), 8, kMaxTokens);
  std::vector<Tiling> tilings;
  for (int tokens = widest; tokens >= std::max(widest / 4, std::min(widest, 16)); tokens /= 2) {
    for (const int channels : {16, 32, 64, 128}) {
      for (int split = 1; split <= (workload.target.compute_capability >= 90 ? 8 : 1); split *= 2) {
        tilings.push_back({channels, tokens, split});
      }
    }
  }
  std::ranges::stable_sort(tilings, {}, [&](const Tiling& tiling) { return estimate_us(region, workload, tiling); });
  std::vector<Candidate> candidates;
  for (const Tiling& tiling : tilings) {
    if (candidates.size() == kMostCandidates) break;
    if (auto candidate = few_rows_matmul(region, workload, tiling)) candidates.push_back(std::move(*candidate));
  }
  return candidates;
}

}  // namespace braze
