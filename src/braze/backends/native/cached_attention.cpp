// Configs of attention over a KV cache.
#include <algorithm>
#include <set>

#include "braze/backends/cache_append.h"
#include "braze/backends/codegen/functors.h"
#include "braze/backends/codegen/program_printer.h"
#include "braze/backends/native/kernels/attention/configs.h"
#include "braze/backends/native/native.h"

namespace braze {
namespace {

std::string variant_name(const DecodeAttentionConfig& config) {
  std::string text = fmt::format("{} warps, {} stage{}", config.warps, config.stages, config.stages > 1 ? "s" : "");
  if (config.blocks() > 1) text += fmt::format(", keys over {} blocks", config.blocks());
  return config.parts > 1 ? text + ", then merged" : text;
}

class DecodePlanner {
 public:
  DecodePlanner(const Region& region, const Workload& workload)
      : region_(region),
        cache_(region.cached_attention()),
        workload_(workload),
        size_(region.depth().value()),
        gqa_group_(cache_.heads / cache_.key_heads),
        groups_(floor_div(region.domain[0], cache_.heads) * cache_.key_heads) {}

  // The kernel holds a head in registers, and a GQA group's queries in one fragment.
  bool applies() const {
    return region_.domain[1] == 1 && is_half(region_.matrix_type()) && size_ % 16 == 0 && size_ <= 128 &&
           gqa_group_ <= 16 && new_token_lanes(region_) >= 4;
  }

  // Ways to share a head's keys that come near to filling the card, as (split, parts).
  std::set<std::pair<int, int>> shares() const {
    constexpr int kMaxCluster = 8;
    constexpr int kMaxParts = 32;
    constexpr int64_t kLeastKeys = 64;  // that are worth a block
    const int64_t room = std::min(static_cast<int64_t>(workload_.target.sm_count / workload_(groups_)),
                                  cache_.spec.capacity / kLeastKeys);
    std::set<std::pair<int, int>> shares;
    if (room <= 2) shares.emplace(1, 1);
    for (int split = 2; workload_.target.has_clusters && split <= kMaxCluster; split *= 2) {
      if (split <= 2 * room && (2 * int64_t{split} >= room || split == kMaxCluster)) shares.emplace(split, 1);
    }
    if (room > 1) shares.emplace(1, std::min<int64_t>(room, kMaxParts));
    return shares;
  }

  std::optional<Candidate> candidate(int warps, int stages, int cluster, int parts) const {
    DecodeAttentionConfig config{static_cast<int>(size_), static_cast<int>(gqa_group_), warps, stages, cluster, parts};
    const int64_t smem_bytes = config.launch().smem_bytes;
    if (smem_bytes > workload_.target.shared_memory_bytes) return std::nullopt;
    config.blocks_per_sm = 2 * smem_bytes < workload_.target.shared_memory_bytes ? 2 : 1;

    Region region = region_;
    const TensorType partials{DType::kF32, {region.domain[0], config.parts, partial_floats(config.head_size)}};
    region.buffers.push_back({partials});
    KernelWriter writer(region);
    write_cache(writer, true);
    write_new_tokens(writer);
    config.parts > 1 ? writer.add_pointer("parts", writer.written_buffer(partials_buffer()))
                     : write_epilogue(writer, lanes());
    const int cache = cache_.cache;
    Candidate result = native_candidate(writer, config, variant_name(config),
                                        {.blocks = groups_ * config.blocks(), .early_reads = {cache_.places, cache}},
                                        estimate_us(config));
    result.launches[0].reads.push_back(cache);
    if (config.parts > 1) {
      result.workspaces = {partials};
      result.launches[0].instructions.clear();
      result.launches.push_back(merging(region, config.parts));
    }
    return result;
  }

 private:
  int lanes() const { return widest_vector(region_.body, size_, 4); }
  int partials_buffer() const { return static_cast<int>(region_.buffers.size()); }

  PlannedLaunch merging(const Region& region, int parts) const {
    KernelWriter writer(region);
    write_cache(writer, false);
    write_epilogue(writer, lanes());
    writer.add_pointer("parts", writer.read_buffer(partials_buffer()));
    const Dim blocks = ceil_div(region.domain[0] * (size_ / 4), MergeAttentionConfig::kThreads);
    PlannedLaunch launch = native_launch(writer, MergeAttentionConfig{parts}, {.blocks = blocks});
    launch.suffix = " (merge)";
    launch.runs_anchor = launch.runs_prologue = false;
    launch.flops = product(region.buffers.back().type.shape) * 2;
    launch.bytes = launch.flops * 2;
    return launch;
  }

  // A block draws what its rings hold once in each trip to memory.
  double estimate_us(const DecodeAttentionConfig& config) const {
    constexpr double kTripUs = 0.9;
    const double bytes = workload_(groups_ * region_.keys()) * static_cast<double>(4 * size_);
    const double blocks = workload_(groups_) * config.blocks();
    const double in_flight = std::min(
        static_cast<double>(4 * size_) * DecodeAttentionConfig::kTileKeys * config.warps * config.stages, 40e3);
    const double streaming_us = kTripUs * bytes / (in_flight * std::min<double>(blocks, workload_.target.sm_count));
    return 3 + std::max(1e6 * bytes / workload_.target.bytes_per_second, streaming_us) + 0.1 * config.stages +
           (config.cluster > 1 ? 0.3 + 0.05 * config.cluster : 0) + (config.parts > 1 ? 2 : 0);
  }

  const Region& region_;
  const CachedAttention& cache_;
  const Workload& workload_;
  int64_t size_;
  int64_t gqa_group_;
  Dim groups_;  // of the whole step
};

}  // namespace

std::vector<Candidate> native_cached_attentions(const Region& region, const Workload& workload) {
  std::vector<Candidate> candidates = attend_after_append(region, workload, native_attentions);
  const DecodePlanner decode(region, workload);
  if (!decode.applies()) return candidates;
  candidates.resize(1);                                       // the reference
  candidates[0].estimate_us += workload(region.keys()) / 10;  // a warp takes the keys in turn
  for (const auto& [split, parts] : decode.shares()) {
    for (const auto& [warps, stages] : {std::pair{8, 1}, {4, 2}, {8, 2}}) {
      if (auto candidate = decode.candidate(warps, stages, split, parts)) candidates.push_back(std::move(*candidate));
    }
  }
  return candidates;
}

}  // namespace braze
