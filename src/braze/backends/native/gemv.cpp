// Configs of the GEMV, which takes up to eight rows, or a few more in groups.
#include <algorithm>
#include <bit>
#include <cmath>
#include <set>

#include "braze/backends/codegen/functors.h"
#include "braze/backends/codegen/program_printer.h"
#include "braze/backends/native/gemm.h"
#include "braze/backends/native/kernels/gemm/gemv_configs.h"

namespace braze {
namespace {

constexpr int kMaxRows = 8;
constexpr int kMaxGroupedRows = 32;  // each streams its group's weights by itself

// How far a block's loads run ahead of its products, and how much it asks for before its rows, which queue behind that.
struct Lead {
  int64_t bytes;
  int64_t early_bytes;
  std::string_view name;
};
constexpr Lead kShortLead{52 << 10, 18 << 10, ", rows first"};
constexpr Lead kUsualLead{68 << 10, 68 << 10, ""};
constexpr Lead kLongLead{100 << 10, 100 << 10, ", deep"};

Dim block_count(const Region& region, const GemvTiling& tiling) {
  return ceil_div(region.domain[1], tiling.rows) * tiling.channel_tiles * tiling.split_k;
}

// That the busiest warp loads.
int64_t warp_units(const GemvTiling& tiling) {
  return ((tiling.slices - 1) / (int64_t{tiling.warps} * tiling.split_k) + 1) * tiling.strips;
}

double estimate_us(const Region& region, const Workload& workload, const GemvTiling& tiling, GemvUnit unit) {
  const Target& target = workload.target;
  const GemmCosts& costs = workload.costs;
  const double blocks_each = std::ceil(workload(block_count(region, tiling)) / target.sm_count);
  const auto units = static_cast<double>(warp_units(tiling) * tiling.warps);
  const double loading_us =
      1e6 * blocks_each * units * unit.bytes / (costs.gemv_draw * target.bytes_per_second / target.sm_count);
  const double staging_us = blocks_each * tiling.rows * workload(region.depth()) * (tiling.has_prologue ? 6 : 2) /
                            costs.gemv_staged_bytes_per_us;
  return costs.gemv_start_us +
         blended(workload.roofline_us(region.bytes(), costs.gemv_memory_share), loading_us, costs.gemv_blend) +
         staging_us + (tiling.split_k > 1 ? costs.gemv_split_us : 0) + (tiling.blocks_per_sm > 1 ? 0.1 : 0);
}

// False if the rings don't fit beside the rows.
bool fit_rings(GemvTiling& tiling, GemvUnit unit, const Lead& lead, const Target& target) {
  constexpr int64_t kStaticBytes = 1024;  // the prologue's folds take some
  const int64_t budget = smem_budget(target, tiling.blocks_per_sm) - kStaticBytes - tiling.rows_bytes(unit);
  const int64_t least = std::max(tiling.partial_bytes() / unit.bytes + 1, 3);
  const int64_t round_bytes = int64_t{tiling.warps} * unit.bytes;
  const int64_t useful = std::max(least, std::min(warp_units(tiling), lead.bytes / round_bytes) + 1);
  const int64_t units = std::min(useful, budget / round_bytes);
  if (units < least) return false;
  tiling.ring_units = static_cast<int>(units);
  tiling.early_units = static_cast<int>(std::clamp<int64_t>(lead.early_bytes / round_bytes, 1, units - 1));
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

template <class Config>
Candidate gemv(const Region& region, const Workload& workload, Config config, const Lead& lead) {
  GemvTiling& tiling = config.tiling;
  KernelWriter writer(region);
  write_pipelined_matmul(writer, matmul_lanes(region, 2));
  std::vector<int> early_reads = write_staging(writer, tiling);
  std::ranges::copy(right_weights(region), std::back_inserter(early_reads));
  KernelCall call{.blocks = block_count(region, tiling), .early_reads = std::move(early_reads)};
  std::optional<size_t> flag;
  if (region.is_grouped()) {
    flag = writer.add_flag("group_ends_are_settled");
    call.signals_late = true;
  }
  const std::string variant =
      fmt::format("{}x{}, {} warps{}{}{}", tiling.rows, tiling.strips * kStripChannels, tiling.warps,
                  split_k_name(tiling.split_k), tiling.blocks_per_sm > 1 ? ", two to an SM" : "", lead.name);
  Candidate candidate =
      native_candidate(writer, config, variant, std::move(call), estimate_us(region, workload, tiling, config.unit()));
  candidate.launches.front().settled_ends_flag = flag;
  return candidate;
}

// `config` has the format, and no tiling yet.
template <class Config>
std::vector<Candidate> gemvs(const Region& region, const Workload& workload, Config config) {
  constexpr int64_t kMaxStrips = 16;
  const auto all_rows = static_cast<int64_t>(workload.for_configs()(region.domain[1]));
  const int rows = region.is_grouped() ? 1 : static_cast<int>(std::bit_ceil(static_cast<uint64_t>(all_rows)));
  const int64_t all_strips = ceil_div(region.columns(), kStripChannels).value();
  const int64_t slices = ceil_div(region.depth(), config.unit().depth).value();
  // The blocks that a tile of rows may have at once, with one or two to an SM.
  const auto room = [&](int64_t each) {
    return std::max<int64_t>(
        each * workload.target.sm_count / (region.is_grouped() ? std::max<int64_t>(all_rows, 1) : 1), 1);
  };
  const int64_t sms = room(1);

  // As many strips as give every SM the same number of blocks.
  std::set<std::pair<int, int>> shares;
  const int64_t waves = (all_strips - 1) / (sms * kMaxStrips) + 1;
  for (const int64_t blocks : {waves * sms, waves * room(2)}) shares.emplace(std::min(all_strips, blocks), 1);
  for (int split = 2; workload.target.has_clusters && split <= 4 && all_strips * split <= sms; split *= 2) {
    if (slices >= int64_t{8} * split) shares.emplace(all_strips, split);
  }
  // Eight warps would share a few slices unevenly. A prologue's folds need a power of two.
  std::vector<int> warp_counts{16, 8};
  if (slices > 4 && slices < 16 && slices != 8 && region.prologue() == nullptr && rows == 1)
    warp_counts.push_back(static_cast<int>(slices));
  std::vector<Candidate> candidates;
  for (const auto& [tiles, split] : shares) {
    const auto strips = static_cast<int>((all_strips - 1) / tiles + 1);
    const bool is_short = slices * config.unit().bytes * strips < 2 * kLongLead.bytes * split;
    const int blocks_per_sm = tiles > sms * waves ? 2 : 1;
    for (const int warps : warp_counts) {
      // A thread of 16 warps has 128 registers, or 64 beside another block.
      const int most_strips = blocks_per_sm > 1 ? 2 : rows > 1 ? 6 : 11;
      if (warps > 8 && (slices < int64_t{warps} * split || strips > most_strips)) continue;
      config.tiling = {rows, tiles, strips, warps, split, blocks_per_sm, slices, region.is_grouped()};
      for (const Lead& lead : {kUsualLead, is_short ? kShortLead : kLongLead}) {
        if (fit_rings(config.tiling, config.unit(), lead, workload.target)) {
          candidates.push_back(gemv(region, workload, config, lead));
        }
      }
    }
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
