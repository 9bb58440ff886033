// Configs of attention for sequences with one new token, or a few.
#include <algorithm>
#include <bit>
#include <cmath>

#include "braze/backends/codegen/attention_functors.h"
#include "braze/backends/codegen/functors.h"
#include "braze/backends/codegen/program_printer.h"
#include "braze/backends/native/attention.h"
#include "braze/backends/typical_lengths.h"

namespace braze {
namespace {

constexpr int kMaxCluster = 8;

std::string variant_name(const DecodeAttentionConfig& config) {
  const std::string text =
      fmt::format("{} warps, {} stage{}", config.warps, config.stages, config.stages > 1 ? "s" : "");
  if (config.is_balanced()) return fmt::format("{}, stream-K with {} to an SM", text, config.blocks_per_sm);
  return config.cluster > 1 ? fmt::format("{}, keys over {} blocks", text, config.cluster) : text;
}

class DecodePlanner {
 public:
  DecodePlanner(const Region& region, const Workload& workload, int tokens)
      : region_(region),
        workload_(workload),
        cache_(region.buffers[region.paged()->cache].type.shape),
        size_(static_cast<int>(region.depth().value())),
        heads_(region.domain[0].value()),
        tokens_(tokens),
        gqa_group_(16 / tokens) {
    const int64_t heads_to_a_key = heads_ / cache_[2].value();
    while (heads_to_a_key % gqa_group_ != 0) --gqa_group_;
    const std::optional<Dim>& before = region.attention().band.before;
    for (const auto& [rows, keys] : typical_sequences(region, workload.symbols)) {
      const double seen = std::min(static_cast<double>(keys), before ? workload(*before) : INFINITY);
      keys_ += seen;
      longest_ = std::max(longest_, seen);
    }
  }

  // A cluster saves stream-K's second launch, but gives each sequence the same blocks however long it is. So it is for
  // steps of a few tokens, in sizes that come near to filling the card.
  std::vector<int> clusters() const {
    constexpr double kFewTokens = 4;
    std::vector<int> sizes{0};
    if (workload_(region_.domain[1]) > kFewTokens) return sizes;
    const double room = workload_.target.sm_count / workload_(region_.sequences() * groups());
    if (room < 3) sizes.push_back(1);
    for (int size = 2; workload_.target.has_clusters && size <= kMaxCluster; size *= 2) {
      if (size <= 2 * room && (2 * size >= room || size == kMaxCluster)) sizes.push_back(size);
    }
    return sizes;
  }

  // Whether clusters of this size leave much of the card idle, in the bucket's smallest step.
  bool leaves_sms_idle(int cluster) const {
    const double blocks = std::ceil(workload_(region_.sequences()) / 2) * static_cast<double>(groups()) * cluster;
    return cluster > 0 && 4 * blocks < 3 * workload_.target.sm_count;
  }

  // The blocks for each group of a sequence that would fill the card, or as many as a cluster has.
  int filling_cluster(double sequences) const {
    const double room = workload_.target.sm_count / (sequences * static_cast<double>(groups()));
    return workload_.target.has_clusters
               ? static_cast<int>(std::bit_floor(static_cast<unsigned>(std::clamp<double>(room, 1, kMaxCluster))))
               : 1;
  }

  // `stages` are of a 16-bit cache. As many bytes are under way with FP8.
  std::optional<Candidate> candidate(int warps, int stages, int cluster) const {
    if (region_.has_fp8_cache()) stages *= 2;
    constexpr int kRegisterFile = 65536;
    constexpr int kOtherRegisters = 32;
    DecodeAttentionConfig config{size_, gqa_group_, warps, stages, cluster, region_.has_fp8_cache(), 1, tokens_};
    const LaunchConfig launch = config.launch();
    const int registers =
        config.depth() * (1 + config.query_halves()) / 4 + kOtherRegisters * (config.is_balanced() ? 2 : 1);
    config.blocks_per_sm = static_cast<int>(std::min<int64_t>(
        {(workload_.target.shared_memory_bytes + kBlockOverheadBytes) / (launch.smem_bytes + kBlockOverheadBytes),
         kRegisterFile / (launch.threads * registers), config.is_balanced() ? 16 / warps : 2}));
    if (config.blocks_per_sm == 0) return std::nullopt;

    const int64_t parts = std::max<int64_t>(int64_t{workload_.target.sm_count} * config.blocks_per_sm / groups(), 1);
    const Dim sequences = region_.sequences();
    std::vector<TensorType> workspaces;
    if (config.is_balanced())
      workspaces = {{DType::kF32, {sequences + parts, heads_, partial_floats(size_)}}, {DType::kI32, {sequences, 2}}};
    Region region = region_;
    for (const TensorType& workspace : workspaces) region.buffers.push_back({workspace});

    KernelWriter writer(region);
    write_heads(writer, true);
    write_new_tokens(writer);
    if (config.is_balanced()) {
      writer.add_pointer("parts", writer.written_buffer(first_workspace()));
      writer.add_pointer("spans", writer.written_buffer(first_workspace() + 1));
    }
    const PagedOperands& paged = *region.paged();
    const Dim has_several = has_longer(region_, 1);
    const Dim shares = groups() * (config.is_balanced() ? parts : sequences * cluster);
    Candidate result = native_candidate(
        writer, config, variant_name(config),
        {.blocks = shares * (tokens_ > 1 ? has_several : may_decode()),
         .is_persistent = config.is_balanced(),
         .early_reads = {*region.attention().cu_seqlens, paged.kv_lengths, paged.block_table, paged.cache}},
        estimate_us(config, workload_(shares)));
    PlannedLaunch& main = result.launches[0];
    main.reads.push_back(paged.cache);
    // The step's work counts for the launch that takes its longest sequence.
    const Dim takes_all = tokens_ > 1 ? has_several - has_longer(region_, tokens_) : 1 - has_several;
    main.flops = main.flops * takes_all;
    main.bytes = main.bytes * takes_all;
    result.workspaces = std::move(workspaces);
    if (config.is_balanced()) result.launches.push_back(merging(region));
    return result;
  }

 private:
  int64_t groups() const { return heads_ / gqa_group_; }
  // 0 for a lone prompt.
  Dim may_decode() const { return min(max(region_.sequences() - 1, 0) + max(2 - region_.domain[1], 0), 1); }
  int first_workspace() const { return static_cast<int>(region_.buffers.size()); }

  void write_heads(KernelWriter& writer, bool appends) const {
    write_sequences(writer, appends);
    write_scores(writer);
    write_epilogue(writer, widest_vector(region_.body, size_, 4));
  }

  PlannedLaunch merging(const Region& region) const {
    constexpr int kThreads = 256;  // most blocks have nothing to merge, and cost only their start
    KernelWriter writer(region);
    write_heads(writer, false);
    writer.add_pointer("parts", writer.read_buffer(first_workspace()));
    writer.add_pointer("spans", writer.read_buffer(first_workspace() + 1));
    const Dim blocks = ceil_div(region.sequences() * heads_ * (size_ / 4), kThreads) * may_decode();
    PlannedLaunch launch =
        native_launch(writer, MergeAttentionConfig{kThreads},
                      {.blocks = blocks, .early_reads = {*region.attention().cu_seqlens, region.paged()->kv_lengths}});
    launch.suffix = " (merge)";
    launch.runs_anchor = launch.runs_prologue = false;
    launch.flops = 0;
    launch.bytes = region.sequences() * 8;
    return launch;
  }

  // A block draws what its rings hold once in each trip to memory.
  double estimate_us(const DecodeAttentionConfig& config, double blocks) const {
    constexpr double kTripUs = 0.9;
    constexpr double kShareUs = 2.5;
    const double key_bytes = 4.0 * config.row_width();
    const double units = workload_(region_.sequences() * groups());
    const double all_keys = keys_ * static_cast<double>(groups());
    const double in_flight =
        std::min(key_bytes * DecodeAttentionConfig::kTileKeys * config.warps * config.stages, 40e3);
    const double busiest_keys = config.is_balanced() ? all_keys / blocks : longest_ / config.cluster;
    const double streaming_us =
        kTripUs * busiest_keys * key_bytes / in_flight + kShareUs * std::max(units / blocks - 1, 0.0);
    return 3 + std::max(1e6 * all_keys * key_bytes / (0.9 * workload_.target.bytes_per_second), streaming_us) +
           0.02 * streaming_us + 0.1 * config.stages +
           (config.is_balanced() ? 2.5
            : config.cluster > 1 ? 0.3 + 0.05 * config.cluster
                                 : 0);
  }

  const Region& region_;
  const Workload& workload_;
  const Shape& cache_;
  int size_;
  int64_t heads_;
  int tokens_;
  int gqa_group_;    // the most whose queries are the rows of one fragment
  double keys_ = 0;  // that the typical step reads, for each head
  double longest_ = 0;
};

}  // namespace

// The kernel holds a head in registers, and a tile of keys lies on one page.
bool suits_decode_attention(const Region& region) {
  const int64_t size = region.depth().value();
  return is_half(region.matrix_type()) && size % (region.has_fp8_cache() ? 16 : 8) == 0 && size <= 256 &&
         region.buffers[region.paged()->cache].type.shape[3].value() % DecodeAttentionConfig::kTileKeys == 0;
}

std::vector<Candidate> decode_attentions(const Region& region, const Workload& workload, bool is_crowded) {
  const DecodePlanner planner(region, workload, 1);
  std::vector<Candidate> candidates;
  const auto add = [&](int warps, int stages, int cluster) {
    std::optional<Candidate> fits = planner.candidate(warps, stages, cluster);
    if (fits) candidates.push_back(std::move(*fits));
    return fits.has_value();
  };
  if (is_crowded && !region.has_fp8_cache()) add(4, 1, 0);
  for (const int cluster : is_crowded ? std::vector<int>() : planner.clusters()) {
    // So few blocks need the deepest rings to read a long context at memory's rate. The typical one can't show that.
    if (planner.leaves_sms_idle(cluster) && add(8, 2, cluster)) continue;
    for (const auto& [warps, stages] : {std::pair{8, 1}, {4, 2}, cluster == 0 ? std::pair{4, 1} : std::pair{8, 2}})
      add(warps, stages, cluster);
  }
  // Small blocks hide each other's starts, which weigh twice as much beside an FP8 cache's keys.
  if (region.has_fp8_cache()) add(2, 2, 0);
  return candidates;
}

std::optional<PlannedLaunch> draft_attention(const Region& region, const Workload& workload) {
  constexpr double kMostStepTokens = 16;
  constexpr int kTokens = DecodeAttentionConfig::kMostTokens;
  const double tokens = workload(region.domain[1]);
  if (tokens < 2 || tokens > kMostStepTokens) return std::nullopt;
  const DecodePlanner planner(region, workload, kTokens);
  for (int cluster = planner.filling_cluster(std::ceil(tokens / kTokens)); cluster > 0; cluster /= 2) {
    std::optional<Candidate> fits = planner.candidate(8, 1, cluster);
    if (!fits) continue;
    fits->launches.front().suffix = " (drafts)";
    return std::move(fits->launches.front());
  }
  return std::nullopt;
}

}  // namespace braze
