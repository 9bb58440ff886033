// Schedules for matmuls of packed weights on Hopper.
#include <algorithm>
#include <array>
#include <cmath>

#include "braze/backends/codegen/functors.h"
#include "braze/backends/library_gemm.h"
#include "braze/backends/native/native.h"
#include "braze/backends/native/packed_bytes.h"

namespace braze {
namespace {

constexpr int kBandChannels = 64;
constexpr std::array kTokenCounts{8, 16, 32, 64, 128, 160, 192, 208, 256};

struct Tiling {
  int tokens;
  int consumers;  // in a team
  int bands;      // for each consumer
  int teams = 1;
  int split = 1;    // blocks that share K
  int cluster = 1;  // blocks that share the tokens
  // It takes half the shared memory, so that two blocks fit on a multiprocessor.
  bool leaves_room = false;
  bool scales_sums = false;

  int channels() const { return consumers * bands * kBandChannels; }
  int groups() const { return consumers * teams; }
  int parts() const { return teams * split; }
  int chunks() const { return tokens > 128 ? 1 : 2; }
  int accumulators() const { return bands * tokens / (scales_sums ? 1 : 2); }
  int batch_steps() const {
    return accumulators() > 128 || groups() > 4 || leaves_room || chunks() * bands % 2 != 0 ? 2 : 4;
  }
  int registers() const { return accumulators() + 8 * batch_steps() + 4 * chunks() * bands + 6 * bands + 16; }
  int64_t inbox_bytes() const { return parts() > 1 ? int64_t{4} * tokens * channels() * teams : 0; }

  // What each thread starts with. Each quarter of a multiprocessor holds one of the producer's warps, or might.
  int equal_registers() const { return std::min(512 / ((groups() + 1) * (leaves_room ? 2 : 1)) / 8 * 8, 248); }
  bool moves_registers() const { return registers() + 8 > equal_registers() && !leaves_room; }
  int producer_registers() const { return groups() == 2 && accumulators() <= 128 ? 40 : 32; }
  int consumer_registers() const {
    return moves_registers() ? (equal_registers() * (groups() + 1) - producer_registers()) / groups() / 8 * 8
                             : equal_registers();
  }

  // The assembler wants one instruction's operands to fit even before registers have moved.
  bool fits_registers() const { return registers() <= consumer_registers() && tokens / 2 + 30 <= equal_registers(); }

  // The parts of K share out a tile's sums, in strips of channels by eight tokens.
  bool shares_sums_evenly() const { return channels() / kStripChannels * tokens / 8 % parts() == 0; }

  int token_step() const { return tokens > 160 ? 32 : 16; }

  Dim blocks(const Region& region) const {
    return ceil_div(region.domain[1], tokens) * ceil_div(region.columns(), int64_t{channels()} * cluster) * cluster *
           split;
  }

  std::string name() const {
    std::string text = fmt::format("{}x{}", tokens, channels());
    if (bands > 1) text += fmt::format(" in {} bands", bands);
    if (teams > 1) text += fmt::format(", {} teams", teams);
    if (split > 1) text += fmt::format(", K over {} blocks", split);
    if (cluster > 1) text += ", paired";
    if (scales_sums) text += ", scaling sums";
    return leaves_room ? text + ", light" : text;
  }
};

struct Ring {
  int64_t stages;
  bool holds_inbox;
  int64_t shared_bytes;
};

std::optional<Ring> ring_of(const Region& region, const Target& target, const Tiling& tiling) {
  constexpr int64_t kMaxStages = 16;
  // More weights under way than this only make the first tokens queue behind them.
  constexpr int64_t kUsefulWeightBytes = 72 << 10;
  constexpr int64_t kOverheadBytes = 1024 + 16 * (kMaxStages + 1);
  const int64_t depth = int64_t{tiling.chunks()} * kChunkDepth;
  const int64_t weight_bytes = tiling.channels() / kStripChannels * strip_bytes(region.packed()->format, depth);
  const int64_t stage_bytes = 2 * depth * tiling.tokens + weight_bytes;
  const int64_t useful = std::clamp(kUsefulWeightBytes / weight_bytes, int64_t{3} * tiling.teams + 3, kMaxStages);
  const int64_t budget =
      (tiling.leaves_room ? target.shared_memory_bytes / 2 - 1024 : target.shared_memory_bytes) - kOverheadBytes;
  const bool holds_inbox = tiling.inbox_bytes() > budget / 3;
  const int64_t beside = holds_inbox ? 0 : tiling.inbox_bytes();
  const int64_t stages = std::min(useful, (budget - beside) / stage_bytes) / tiling.teams * tiling.teams;
  if (stages < 2 * tiling.teams + 1 || tiling.inbox_bytes() > budget) return std::nullopt;
  // Two blocks of one launch on a multiprocessor would leave another idle.
  const int64_t least = tiling.leaves_room ? 0 : target.shared_memory_bytes / 2;
  return Ring{stages, holds_inbox,
              kOverheadBytes + std::max({stages * stage_bytes + beside, tiling.inbox_bytes(), least})};
}

double estimate_us(const Region& region, const Workload& workload, const Tiling& tiling) {
  // In cycles of one multiprocessor, for 16 of K. Dequantizing hides little behind the products, and one or two warp
  // groups leave gaps.
  constexpr double kCyclesPerMicrosecond = 1900;
  constexpr double kFastestFeeding = 42;
  const double blocks = workload(tiling.blocks(region));
  const int groups = tiling.groups() * (tiling.leaves_room && blocks > workload.target.sm_count ? 2 : 1);
  const double gaps = groups == 1 ? 22 : groups == 2 ? 4 : 0;
  const double band = std::max(std::max(tiling.tokens / 2, 12) + (tiling.scales_sums ? 18.0 : 22.0) + gaps,
                               0.66 * tiling.tokens + (groups == 1 ? gaps : 0));
  const double loaded = 32.0 * tiling.tokens / tiling.cluster + 2.0 * region.packed()->format.bits * tiling.channels();
  const double step = std::max({tiling.consumers * tiling.bands * band, kFastestFeeding, loaded / 40}) + loaded / 1000;
  const double area = tiling.tokens * tiling.channels();
  const double ending = 300 + area / tiling.split / 128 * (8 + 1.5 * static_cast<double>(region.body.size())) +
                        (tiling.parts() > 1 ? 300 + area * tiling.teams / 8 : 0);
  // A cluster stays within one group of multiprocessors, so large ones leave some idle.
  const double waves = std::ceil(blocks / (workload.target.sm_count * (tiling.split > 2 ? 0.91 : 1)));
  const double depth = std::ceil(workload(region.depth()) / (kSlabDepth * tiling.parts())) * kSlabDepth * tiling.teams;
  const double cycles = waves * (step * depth / 16 + ending) +
                        (tiling.split > 2   ? 1500
                         : tiling.split > 1 ? 700
                                            : 0) +
                        (tiling.leaves_room ? 500 : 0);
  // Sustained, a card runs at about two thirds of its peak, for want of power.
  const double bound_us =
      workload.estimate_us(region.bytes(), 0.85, region.flops(), 0.66 * workload.target.tensor_flops);
  return std::max(bound_us, 2 + cycles / kCyclesPerMicrosecond) + cycles / kCyclesPerMicrosecond / 10;
}

// The widths of tile that one kernel chooses from as it starts, widest first. Without them, a bucket's rows would all
// take as long as the next multiple of its tile. Each adds to the build, so narrow tiles and fixed rows go without.
std::vector<Tiling> widths_of(const Region& region, const Tiling& tiling) {
  constexpr size_t kMostWidths = 4;
  constexpr int kNarrowestWithChoice = 128;
  std::vector widths{tiling};
  if (tiling.tokens < kNarrowestWithChoice || region.domain[1].is_constant()) return widths;
  for (Tiling narrower = tiling; widths.size() < kMostWidths; widths.push_back(narrower)) {
    narrower.tokens -= tiling.token_step();
    if (!narrower.shares_sums_evenly()) break;
  }
  return widths;
}

// Its box is the kernel's share_of_tokens().
TensorMap tokens_map(const Region& region, const Tiling& tiling) {
  const MatrixRef left = matrix_ref(region, 0);
  const int64_t unit = tiling.cluster > 1 ? 8 : 1;
  const int share = tiling.tokens / tiling.cluster;
  return {left.data,
          region.matrix_type(),
          {region.depth(), region.domain[1], 1},
          {left.leading_stride, left.leading_stride},
          {kChunkDepth, share, 1},
          128,
          min(ceil_div(region.domain[1], unit * tiling.cluster) * unit, share)};
}

Candidate wgmma_packed_matmul(const Region& region, const Workload& workload, const Tiling& tiling, const Ring& ring) {
  const std::vector<Tiling> widths = widths_of(region, tiling);
  const bool is_persistent = tiling.parts() == 1;
  KernelWriter writer(region);
  write_pipelined_matmul(writer, matmul_lanes(region, 2));
  writer.add_schedule("kTokens", tiling.tokens);
  writer.add_schedule("kTokenStep", tiling.token_step());
  writer.add_schedule("kConsumers", tiling.consumers);
  writer.add_schedule("kBands", tiling.bands);
  writer.add_schedule("kTeams", tiling.teams);
  writer.add_schedule("kSplit", tiling.split);
  writer.add_schedule("kCluster", tiling.cluster);
  writer.add_schedule("kChunks", tiling.chunks());
  writer.add_schedule("kBatchSteps", tiling.batch_steps());
  writer.add_schedule("kStages", ring.stages);
  writer.add_schedule("kScalesSums", tiling.scales_sums ? 1 : 0);
  writer.add_schedule("kInboxIsRing", ring.holds_inbox ? 1 : 0);
  writer.add_schedule("kSharedBytes", ring.shared_bytes);
  writer.add_schedule("kConsumerRegisters", tiling.moves_registers() ? tiling.consumer_registers() : 0);
  writer.add_schedule("kProducerRegisters", tiling.producer_registers());
  writer.add_schedule("kMaps", std::ssize(widths));
  writer.add_schedule("kResidentBlocks", tiling.leaves_room ? 2 : 1);
  writer.add_schedule("kWaitsItself", 1);
  KernelCall call{.blocks = (is_persistent ? widths.back() : tiling).blocks(region),
                  .threads = tiling.groups() * kGroupThreads + (tiling.moves_registers() ? kGroupThreads : 3 * kWarp),
                  .scratch_bytes = ring.shared_bytes,
                  .cluster = tiling.cluster * tiling.split,
                  .is_persistent = is_persistent,
                  .early_reads = right_buffers(region)};
  for (const Tiling& width : widths) call.tensor_maps.push_back(tokens_map(region, width));
  return native_candidate(writer, "wgmma_packed_matmul", tiling.name(), std::move(call),
                          estimate_us(region, workload, tiling));
}

// All that could be of use for about this many rows.
std::vector<Tiling> tilings_for(double rows, const WeightFormat& format) {
  struct Team {
    int consumers, bands, teams;
  };
  constexpr auto kTeams = std::to_array<Team>(
      {{1, 1, 1}, {1, 1, 2}, {1, 1, 4}, {2, 1, 1}, {2, 1, 2}, {2, 2, 1}, {3, 1, 1}, {4, 1, 1}, {7, 1, 1}});
  std::vector<Tiling> tilings;
  for (const int tokens : kTokenCounts) {
    if ((tokens >= 2 * rows && tokens > 8) || (tokens * 8 < rows && tokens < 64)) continue;
    for (const auto& [consumers, bands, teams] : kTeams) {
      if (consumers > 4 && tokens > 16) continue;  // too few registers for products to overlap
      for (const int split : {1, 2, 4, 8}) {
        tilings.push_back({tokens, consumers, bands, teams, split});
        if (tokens <= 64) tilings.push_back({tokens, consumers, bands, teams, split, 1, true});
      }
      if (tokens >= 128 && teams == 1) tilings.push_back({tokens, consumers, bands, 1, 1, 2});
    }
  }
  for (size_t i = tilings.size(); format.group >= kSlabDepth && i-- > 0;) {
    if (tilings[i].tokens <= 32) tilings.emplace_back(Tiling(tilings[i])).scales_sums = true;
  }
  return tilings;
}

}  // namespace

std::vector<Candidate> native_wgmma_packed_matmuls(const Region& region, const Workload& workload) {
  constexpr size_t kMostCandidates = 12;
  if (!workload.target.has_wgmma || !workload.target.has_tma || !suits_packed_kernels(region)) return {};
  std::vector<Tiling> tilings = tilings_for(workload(region.domain[1]), region.packed()->format);
  std::erase_if(tilings, [&](const Tiling& tiling) {
    const bool has_spare_room = workload(tiling.blocks(region)) <= workload.target.sm_count;
    return !tiling.fits_registers() || (tiling.leaves_room && has_spare_room) || !tiling.shares_sums_evenly() ||
           (tiling.parts() > 1 && workload(region.depth()) < kSlabDepth * tiling.parts()) ||
           !ring_of(region, workload.target, tiling);
  });
  std::ranges::stable_sort(tilings, {}, [&](const Tiling& tiling) { return estimate_us(region, workload, tiling); });
  tilings.resize(std::min(tilings.size(), kMostCandidates), Tiling{});
  std::vector<Candidate> candidates;
  for (const Tiling& tiling : tilings) {
    if (const std::optional<Ring> ring = ring_of(region, workload.target, tiling)) {
      candidates.push_back(wgmma_packed_matmul(region, workload, tiling, *ring));
    }
  }
  return candidates;
}

}  // namespace braze
