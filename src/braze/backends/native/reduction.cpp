// Configs of reductions and scans.
#include <algorithm>
#include <array>
#include <cmath>
#include <set>

#include "braze/backends/codegen/functors.h"
#include "braze/backends/codegen/program_printer.h"
#include "braze/backends/native/kernels/reduction/configs.h"
#include "braze/backends/native/native.h"

namespace braze {
namespace {

constexpr int kMinBlock = 128;
constexpr int kMaxBlock = 1024;
constexpr int kMaxCluster = 8;
// Threads that an SM needs to keep its share of the memory system busy.
constexpr double kBusyThreads = 768;

Candidate row_reduce(const Region& region, const Workload& workload, int lanes, int threads_per_row, int slots,
                     RowLoads loads = RowLoads::kTogether) {
  constexpr std::array kLoadNames{"", ", lean", ", streamed"};
  KernelWriter writer(region);
  std::vector<int> early_reads = write_rows(writer, lanes, slots, loads);
  // A card starts only so many blocks a microsecond, so where there are very many, none should have little to do.
  const bool has_many = workload(region.domain[0]) * threads_per_row > 4 * kBusyThreads * workload.target.sm_count;
  const int threads = std::clamp(threads_per_row, has_many && slots == 1 ? 2 * kMinBlock : kMinBlock, kMaxBlock);
  const RowReduceConfig config{threads, threads_per_row, slots};
  const Dim blocks = ceil_div(region.domain[0], config.rows_per_block()) * config.blocks_per_row();
  const double vectors = std::max(workload(region.domain[1]) / lanes, 1.0);
  const double each = std::ceil(vectors / threads_per_row);
  double share = 0.85 * occupancy(workload, blocks, kBusyThreads / threads) * vectors / (each * threads_per_row);
  share *= std::min(1.0, threads_per_row / std::min(vectors, 8.0));  // a row's threads should cover a cache line
  share *=
      each / (each + (threads_per_row > kWarpSize ? 0.2 : 0.1));  // folding costs the same however little is folded
  share *= each > 4 || slots == 0 ? 0.9 : 1;                      // registers, or a second read
  share *= loads != RowLoads::kTogether ? 0.99 : 1;               // only a measurement should choose those
  share *= results_are_neighbours(region, workload) ? 0.1 : 1;
  const double cluster_us = config.blocks_per_row() > 1 ? 1 : 0;
  return native_candidate(writer, config,
                          fmt::format("{} threads a row{}", threads_per_row,
                                      slots > 0 ? kLoadNames[static_cast<size_t>(loads)] : ", in passes"),
                          {.blocks = blocks, .early_reads = std::move(early_reads)},
                          cluster_us + workload.estimate_us(region.bytes(), share));
}

Candidate column_reduce(const Region& region, const Workload& workload, int warps) {
  KernelWriter writer(region);
  write_rows(writer, 1, 0);
  const Dim blocks = ceil_div(region.domain[0], kWarpSize);
  const double share = 0.6 * occupancy(workload, blocks, kBusyThreads / (warps * kWarpSize)) *
                       std::clamp(workload(region.domain[1]) / (4 * warps), 0.1, 1.0);
  return native_candidate(writer, ColumnReduceConfig{warps}, fmt::format("{} warps", warps), {.blocks = blocks},
                          workload.estimate_us(region.bytes(), share));
}

}  // namespace

bool results_are_neighbours(const Region& region, const Workload& workload) {
  int votes = 0;
  for (const Instruction& instruction : region.body) {
    const auto* load = instruction.as<Load>();
    if (load == nullptr || !load->offset.uses_index(0) || !load->offset.uses_index(1)) continue;
    const auto offset_at = [&](int64_t row, int64_t column) {
      std::vector<int64_t> position{row, column};
      position.resize(kFirstCheckedVariable + region.fault_sites.size());
      return load->offset.evaluate(workload.symbols, position);
    };
    votes += std::abs(offset_at(1, 0) - offset_at(0, 0)) < std::abs(offset_at(0, 1) - offset_at(0, 0)) ? 1 : -1;
  }
  return votes > 0;
}

std::vector<Candidate> native_reductions(const Region& region, const Workload& workload) {
  constexpr int64_t kMaxSlots = 8;
  constexpr double kCacheBytes = 24e6;
  constexpr int64_t kRegistersPerBlock = 32768;  // half of them, for the elements kept
  const int lanes = widest_vector(region.body, region.domain[1]);
  std::vector<Candidate> candidates;
  const int most_threads = kMaxBlock * (workload.target.has_clusters ? kMaxCluster : 1);
  const bool fills_cache = workload(region.bytes()) > kCacheBytes;
  const int64_t vectors = region.domain[1].bounds().max / lanes;
  for (int threads = 1; threads <= most_threads && threads / 2 < vectors; threads *= 2) {
    const int64_t slots = (vectors - 1) / threads + 1;
    if (slots > kMaxSlots || slots * lanes * std::min(threads, kMaxBlock) > kRegistersPerBlock) continue;
    candidates.push_back(row_reduce(region, workload, lanes, threads, static_cast<int>(slots)));
    if (!fills_cache) continue;
    for (const RowLoads loads : {RowLoads::kAlone, RowLoads::kStreamed}) {
      candidates.push_back(row_reduce(region, workload, lanes, threads, static_cast<int>(slots), loads));
    }
    const bool may_reread = region.domain[1].is_constant() && threads > kWarpSize && slots > 1;
    if (may_reread) candidates.push_back(row_reduce(region, workload, lanes, threads, 0));
  }
  if (candidates.empty() || !region.domain[1].is_constant()) {
    for (const int threads : std::set{kWarpSize, 256, kMaxBlock, most_threads}) {
      candidates.push_back(row_reduce(region, workload, lanes, threads, 0));
    }
  }
  if (results_are_neighbours(region, workload)) {
    for (const int warps : {4, 32}) candidates.push_back(column_reduce(region, workload, warps));
  }
  return candidates;
}

Candidate native_scan(const Region& region, const Workload& workload) {
  KernelWriter writer(region);
  write_rows(writer, 1, 0);
  const ScanConfig config{kMinBlock / kWarpSize};
  return native_candidate(writer, config, "", {.blocks = ceil_div(region.domain[0], config.warps)},
                          workload.estimate_us(region.bytes(), 0.2));
}

}  // namespace braze
