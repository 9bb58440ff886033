// Configs of the GEMV, which takes up to eight rows, or a few more in groups.
#include <algorithm>
#include <bit>
#include <cmath>
#include <set>

#include "braze/backends/codegen/functors.h"
#include "braze/backends/codegen/program_printer.h"
#include "braze/backends/library_gemm.h"
#include "braze/backends/native/gemm.h"
#include "braze/backends/native/kernels/gemm/gemv_configs.h"
#include "braze/support/arithmetic.h"

namespace braze {
namespace {

constexpr int kMaxRows = 8;
constexpr int kMaxGroupedRows = 32;  // each streams its group's weights by itself
constexpr int64_t kMaxStrips = 16;

// How far a block's loads run ahead of its products, and how much it asks for before its rows, which queue behind that.
struct Lead {
  int64_t bytes;
  int64_t early_bytes;
  std::string_view name;
};
constexpr Lead kShortLead{52 << 10, 18 << 10, ", rows first"};
constexpr Lead kUsualLead{68 << 10, 68 << 10, ""};
constexpr Lead kLongLead{100 << 10, 100 << 10, ", deep"};
// A producer never has more than `early_bytes` under way. Decoding leaves less slack for the rows to come late.
constexpr Lead kDecodedLead{140 << 10, 52 << 10};
constexpr Lead kProducerLead{215 << 10, 70 << 10};

Dim block_count(const Region& region, const GemvTiling& tiling) {
  return ceil_div(region.domain[1], tiling.rows) * tiling.channel_tiles * tiling.split_k;
}

// That the busiest warp loads.
int64_t warp_units(const GemvTiling& tiling) {
  return ceil_divide(tiling.slices, int64_t{tiling.warps} * tiling.split_k) * tiling.strips;
}

// Among a step's other launches, a producer's ring is the fastest for one row of a large weight. Timing a launch by
// itself may not show that.
bool outclasses_warp_rings(const GemvTiling& tiling, GemvUnit unit, const Target& target) {
  constexpr int64_t kLeastBlockBytes = 60 << 10;
  return tiling.rows == 1 && !tiling.is_grouped && 10 * tiling.channel_tiles >= 9 * target.sm_count &&
         tiling.slices >= tiling.warps && tiling.slices * tiling.strips * unit.bytes >= kLeastBlockBytes;
}

double estimate_us(const Region& region, const Workload& workload, const GemvTiling& tiling, GemvUnit unit) {
  const Target& target = workload.target;
  const GemmCosts& costs = workload.costs;
  const double blocks_each = std::ceil(workload(block_count(region, tiling)) / target.sm_count);
  const auto units =
      static_cast<double>(tiling.has_producer ? tiling.slices * tiling.strips : warp_units(tiling) * tiling.warps);
  const double loading_us =
      1e6 * blocks_each * units * unit.bytes / (costs.gemv_draw * target.bytes_per_second / target.sm_count);
  const double staging_us = blocks_each * tiling.rows * workload(region.depth()) * (tiling.has_prologue ? 6 : 2) /
                            costs.gemv_staged_bytes_per_us;
  return costs.gemv_start_us +
         blended(workload.roofline_us(region.bytes(), costs.gemv_memory_share), loading_us, costs.gemv_blend) +
         staging_us + (tiling.split_k > 1 ? costs.gemv_split_us : 0) + (tiling.blocks_per_sm > 1 ? 0.1 : 0) +
         (!tiling.has_producer                          ? 0
          : outclasses_warp_rings(tiling, unit, target) ? -0.2
                                                        : 0.2);
}

// False if the rings don't fit beside the rows.
bool fit_rings(GemvTiling& tiling, GemvUnit unit, const Lead& lead, const Target& target) {
  constexpr int64_t kStaticBytes = 1024;  // the prologue's folds take some
  const int64_t round_bytes = int64_t{tiling.warps} * unit.bytes;
  const int spare = tiling.has_producer ? 0 : 1;  // a warp refills one unit while it multiplies another
  const int least = std::max(tiling.partial_bytes() / unit.bytes + 1, 2 + spare);
  tiling.ring_units = std::max(least, static_cast<int>(std::min(warp_units(tiling), lead.bytes / round_bytes)) + spare);
  while (tiling.smem_bytes(unit) + kStaticBytes > smem_budget(target, tiling.blocks_per_sm)) {
    if (--tiling.ring_units < least) return false;
  }
  tiling.lead_units =
      static_cast<int>(std::clamp<int64_t>(lead.early_bytes / round_bytes, 2 - spare, tiling.ring_units - spare));
  tiling.least_smem_bytes = least_smem_bytes(target, tiling.blocks_per_sm);
  return true;
}

// Returns the buffers that it reads before it waits.
std::vector<int> write_staging(KernelWriter& writer, GemvTiling& tiling) {
  constexpr int64_t kMaxSlots = 4;
  const Region* rows = writer.region().prologue();
  if (rows == nullptr) return {};
  const int lanes = widest_vector(rows->body, rows->domain[1]);
  const int64_t needed = ceil_div(writer.region().depth(), int64_t{lanes} * tiling.threads_per_row()).value();
  tiling.has_prologue = true;
  tiling.prologue_slots = needed <= kMaxSlots ? static_cast<int>(needed) : 0;
  return write_prologue(writer, *rows, lanes, tiling.prologue_slots);
}

// A box is a strip's tiles, one for each warp.
std::vector<TensorMap> stage_maps(const Region& region, const GemvDenseConfig& config) {
  const MatrixRef right = matrix_ref(region, 1);
  return {{.data = right.data,
           .dtype = region.matrix_type(),
           .extents = {kSwizzleWidth, region.weight_columns(), config.tiling.slices},
           .strides = {right.leading_stride, kSwizzleWidth},
           .box = {kSwizzleWidth, kStripChannels, config.tiling.warps},
           .swizzle_bytes = kSwizzleRowBytes,
           .fetches_exactly = true}};
}

std::vector<TensorMap> stage_maps(const Region& region, const GemvPackedConfig& config) {
  constexpr int kWordBytes = 4, kSliceChunks = kSlabDepth / kChunkDepth;
  const Dim strips = ceil_div(region.weight_columns(), kStripChannels);
  const auto map_of = [&](int buffer, int strip_bytes, int box_depth) {
    const int words = strip_bytes / kWordBytes;
    const TensorType& type = region.buffers[buffer].type;
    const Dim depth = floor_div(product(type.shape) * size_of(type.dtype), strips.value() * strip_bytes);
    return TensorMap{.data = {buffer},
                     .dtype = DType::kI32,
                     .extents = {words, strips, depth},
                     .strides = {words, strips * words},
                     .box = {words, 1, box_depth},
                     .fetches_exactly = true};
  };
  const PackedWeight& packed = *region.packed();
  const PackedFormat& format = config.format;
  std::vector maps{map_of(region.matmul().right.buffer, format.code_bytes(), config.tiling.warps * kSliceChunks),
                   map_of(packed.scales, format.scales_bytes(), config.stage_groups())};
  if (packed.zeros >= 0) maps.push_back(map_of(packed.zeros, format.zeros_bytes(), config.stage_groups()));
  return maps;
}

template <class Config>
Candidate gemv(const Region& region, const Workload& workload, Config config, std::string_view of_rings) {
  GemvTiling& tiling = config.tiling;
  KernelWriter writer(region);
  write_pipelined_matmul(writer, matmul_lanes(region, 2));
  std::vector<int> early_reads = write_staging(writer, tiling);
  std::ranges::copy(right_weights(region), std::back_inserter(early_reads));
  KernelCall call{.blocks = block_count(region, tiling), .early_reads = std::move(early_reads)};
  if (tiling.has_producer) call.tensor_maps = stage_maps(region, config);
  std::optional<size_t> flag;
  if (region.is_grouped()) {
    flag = writer.add_flag("group_ends_are_settled");
    call.signals_late = true;
  }
  const std::string variant =
      fmt::format("{}x{}, {} warps{}{}{}", tiling.rows, tiling.strips * kStripChannels, tiling.warps,
                  split_k_name(tiling.split_k), tiling.blocks_per_sm > 1 ? ", two to an SM" : "", of_rings);
  Candidate candidate =
      native_candidate(writer, config, variant, std::move(call), estimate_us(region, workload, tiling, config.unit()));
  candidate.launches.front().settled_ends_flag = flag;
  return candidate;
}

// What any tiling of a matmul starts from.
struct GemvWork {
  GemvWork(const Region& region, const Workload& workload, GemvUnit unit)
      : strips(ceil_div(region.columns(), kStripChannels).value()),
        slices(ceil_div(region.depth(), unit.depth).value()),
        sm_count(workload.target.sm_count) {
    const auto all_rows = std::max<int64_t>(static_cast<int64_t>(workload.for_configs()(region.domain[1])), 1);
    if (region.is_grouped()) {
      row_tiles = all_rows;
    } else {
      rows = static_cast<int>(std::bit_ceil(static_cast<uint64_t>(all_rows)));
    }
  }

  // The blocks that a tile of rows may have at once, with one or two to an SM.
  int64_t room(int64_t each) const { return std::max<int64_t>(each * sm_count / row_tiles, 1); }
  int64_t waves(int64_t most_strips) const { return ceil_divide(strips, room(1) * most_strips); }
  int strips_of(int64_t tiles) const { return static_cast<int>(ceil_divide(strips, tiles)); }

  int64_t strips;
  int64_t slices;
  int sm_count;
  int rows = 1;  // of a tile
  int64_t row_tiles = 1;
};

// `config` has the format, and no tiling yet. A box can't end within a slice of dense weights.
template <class Config>
std::optional<Config> with_producer(const Region& region, const Workload& workload, const GemvWork& work,
                                    Config config) {
  constexpr int kStageBytes = 16 << 10;
  const GemvUnit unit = config.unit();
  if (!workload.target.has_wgmma || (region.packed() == nullptr && !exact_div(region.depth(), unit.depth)))
    return std::nullopt;
  const int warps = 8 * unit.bytes < kStageBytes && work.slices > 8 ? 16 : 8;
  // A thread of 17 warps has 96 registers.
  const int64_t tiles = std::min(work.strips, work.waves(warps > 8 && work.rows > 1 ? 11 : kMaxStrips) * work.room(1));
  config.tiling = {
      work.rows, static_cast<int>(tiles), work.strips_of(tiles), warps, 1, 1, work.slices, region.is_grouped(), true};
  if (!fit_rings(config.tiling, unit, warps > 8 ? kDecodedLead : kProducerLead, workload.target)) return std::nullopt;
  return config;
}

template <class Config>
std::vector<Candidate> warp_ring_gemvs(const Region& region, const Workload& workload, const GemvWork& work,
                                       Config config) {
  const int64_t all_strips = work.strips, slices = work.slices, sms = work.room(1);
  const int rows = work.rows;
  // As many strips as give every SM the same number of blocks.
  std::set<std::pair<int, int>> shares;
  const int64_t waves = work.waves(kMaxStrips);
  for (const int64_t blocks : {waves * sms, waves * work.room(2)}) shares.emplace(std::min(all_strips, blocks), 1);
  for (int split = 2; workload.target.has_clusters && split <= 4 && all_strips * split <= sms; split *= 2) {
    if (slices >= int64_t{8} * split) shares.emplace(all_strips, split);
  }
  // Eight warps would share a few slices unevenly. A prologue's folds need a power of two.
  std::vector<int> warp_counts{16, 8};
  if (slices > 4 && slices < 16 && slices != 8 && region.prologue() == nullptr && rows == 1)
    warp_counts.push_back(static_cast<int>(slices));
  std::vector<Candidate> candidates;
  for (const auto& [tiles, split] : shares) {
    const int strips = work.strips_of(tiles);
    const bool is_short = slices * config.unit().bytes * strips < 2 * kLongLead.bytes * split;
    const int blocks_per_sm = tiles > sms * waves ? 2 : 1;
    for (const int warps : warp_counts) {
      // A thread of 16 warps has 128 registers, or 64 beside another block.
      const int most_strips = blocks_per_sm > 1 ? 2 : rows > 1 ? 6 : 11;
      if (warps > 8 && (slices < int64_t{warps} * split || strips > most_strips)) continue;
      config.tiling = {rows, tiles, strips, warps, split, blocks_per_sm, slices, region.is_grouped()};
      for (const Lead& lead : {kUsualLead, is_short ? kShortLead : kLongLead}) {
        if (fit_rings(config.tiling, config.unit(), lead, workload.target)) {
          candidates.push_back(gemv(region, workload, config, lead.name));
        }
      }
    }
  }
  return candidates;
}

template <class Config>
std::vector<Candidate> gemvs(const Region& region, const Workload& workload, const Config& config) {
  const GemvWork work(region, workload, config.unit());
  std::vector<Candidate> candidates = warp_ring_gemvs(region, workload, work, config);
  if (const std::optional<Config> fed = with_producer(region, workload, work, config)) {
    const bool outclasses = outclasses_warp_rings(fed->tiling, fed->unit(), workload.target);
    for (Candidate& candidate : candidates) candidate.is_outclassed = outclasses;
    candidates.push_back(gemv(region, workload, *fed, ", TMA"));
  }
  return candidates;
}

}  // namespace

std::vector<Candidate> native_gemvs(const Region& region, const Workload& workload) {
  if (workload.for_configs()(region.domain[1]) > (region.is_grouped() ? kMaxGroupedRows : kMaxRows)) return {};
  if (suits_packed_loaders(region)) return gemvs(region, workload, GemvPackedConfig{.format = packed_format(region)});
  const bool is_fixed = region.domain[0] == 1 && region.depth().is_constant() && region.columns().is_constant();
  if (!suits_dense_loaders(region) || right_weights(region).empty() || !is_fixed || !exact_div(region.depth(), 8))
    return {};
  return gemvs(region, workload, GemvDenseConfig{});
}

}  // namespace braze
