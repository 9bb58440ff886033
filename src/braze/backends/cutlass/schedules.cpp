#include "braze/backends/cutlass/schedules.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "braze/support/text.h"

namespace braze {
namespace {

struct Tile {
  int rows, columns, depth;
};

// `share` is of the tensor cores' peak, in the main loop. A small tile loads more for each product, and waits for L2.
struct HopperSchedule {
  bool is_ping_pong;
  Tile tile;
  int cluster_rows, cluster_columns;
  double share;
};

struct AmpereSchedule {
  Tile tile;
  int warps_down, warps_across, stages;
  double share;
};

// Every row is a build for every epilogue, so each fills the card at sizes where no other does. The blocks of a cluster
// load a tile once between them.
constexpr auto kHopperSchedules = std::to_array<HopperSchedule>({
    {false, {128, 256, 64}, 2, 1, 0.80},
    {false, {128, 192, 64}, 2, 1, 0.77},
    {true, {192, 128, 64}, 1, 2, 0.75},
    {true, {128, 128, 64}, 2, 1, 0.71},
    {true, {64, 128, 64}, 2, 1, 0.50},
});

constexpr auto kAmpereSchedules = std::to_array<AmpereSchedule>({
    {{128, 256, 32}, 2, 4, 3, 0.80},
    {{128, 128, 32}, 2, 2, 3, 0.75},
    {{64, 128, 32}, 2, 2, 4, 0.60},
    {{64, 64, 64}, 2, 2, 3, 0.45},
});

constexpr int kHopperBuildSeconds = 45;
constexpr int kAmpereBuildSeconds = 7;

// One SM's time for each part of one tile.
struct TileTimes {
  double products_us;
  double epilogue_us;
};

class Scheduler {
 public:
  Scheduler(const Region& region, const Workload& workload, double epilogue_instructions)
      : region_(region), workload_(workload), target_(workload.target), epilogue_instructions_(epilogue_instructions) {}

  GemmSchedule operator()(const HopperSchedule& schedule) const {
    auto [is_ping_pong, tile, cluster_rows, cluster_columns, share] = schedule;
    if (region_.matrix_type() == DType::kE4M3) {
      tile.depth *= 2;
      share *= 2;
    }
    // One warpgroup alone can't hide its instructions' latency.
    const auto [products, epilogue] = times(tile, share, is_ping_pong ? 0.5 : 0.7);
    const double turns = waves(tile, cluster_rows, cluster_columns);
    return {fmt::format("{} {} cluster {}x{}", is_ping_pong ? "ping-pong" : "cooperative", name_of(tile), cluster_rows,
                        cluster_columns),
            "hopper_gemm",
            constants(tile, {{"kClusterRows", cluster_rows},
                             {"kClusterColumns", cluster_columns},
                             {"kIsPingPong", static_cast<int>(is_ping_pong)}}),
            is_ping_pong ? turns * std::max(products, epilogue) + std::min(products, epilogue)
                         : turns * (products + epilogue),
            kHopperBuildSeconds};
  }

  GemmSchedule operator()(const AmpereSchedule& schedule) const {
    const auto& [tile, warps_down, warps_across, stages, share] = schedule;
    // Hopper runs these too, but never faster than its own kernels.
    const double handicap = target_.has_wgmma ? 4 : 1;
    const auto [products, epilogue] = times(tile, share, 0.7);
    return {"multistage " + name_of(tile), "ampere_gemm",
            constants(tile, {{"kWarpsDown", warps_down}, {"kWarpsAcross", warps_across}, {"kStages", stages}}),
            handicap * waves(tile, 1, 1) * (products + epilogue), kAmpereBuildSeconds};
  }

 private:
  static std::string name_of(Tile tile) { return fmt::format("{}x{}x{}", tile.rows, tile.columns, tile.depth); }

  std::string constants(Tile tile, std::vector<std::pair<std::string_view, int64_t>> values) const {
    values.insert(values.begin(), {{"kRows", tile.rows}, {"kColumns", tile.columns}, {"kDepth", tile.depth}});
    values.emplace_back("kMostSharedBytes", target_.shared_memory_bytes);
    return join(values, "", [](const auto& value) {
      return fmt::format("  static constexpr int {} = {};\n", value.first, value.second);
    });
  }

  // The tiles that the busiest SM computes. A cluster's blocks all run, even those past the edge.
  double waves(Tile tile, int cluster_rows, int cluster_columns) const {
    const double rows = workload_(region_.domain[1]);
    const double columns = workload_(region_.domain[2]);
    const double clusters = workload_(region_.domain[0]) * std::ceil(rows / (tile.rows * cluster_rows)) *
                            std::ceil(columns / (tile.columns * cluster_columns));
    return std::ceil(clusters * cluster_rows * cluster_columns / target_.sm_count);
  }

  TileTimes times(Tile tile, double tensor_share, double issue_share) const {
    constexpr double kInstructionsToStore = 4;
    const double elements = 1e6 * tile.rows * tile.columns * target_.sm_count;
    const double depth = std::ceil(workload_(region_.depth()) / tile.depth) * tile.depth;
    return {elements * 2 * depth / (target_.tensor_flops * tensor_share),
            elements * 2 * (epilogue_instructions_ + kInstructionsToStore) / (target_.f32_flops * issue_share)};
  }

  const Region& region_;
  const Workload& workload_;
  const Target& target_;
  double epilogue_instructions_;
};

}  // namespace

std::vector<GemmSchedule> gemm_schedules(const Region& region, const Workload& workload, double epilogue_instructions) {
  const Scheduler scheduler(region, workload, epilogue_instructions);
  std::vector<GemmSchedule> schedules;
  if (workload.target.has_wgmma && workload.target.has_tma)
    std::ranges::transform(kHopperSchedules, std::back_inserter(schedules), scheduler);
  if (is_half(region.matrix_type())) std::ranges::transform(kAmpereSchedules, std::back_inserter(schedules), scheduler);
  return schedules;
}

}  // namespace braze
