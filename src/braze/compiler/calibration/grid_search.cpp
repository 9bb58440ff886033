#include "braze/compiler/calibration/grid_search.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "braze/passes/grid.h"
#include "braze/support/arithmetic.h"

namespace braze {
namespace {

// The one of least weighted error, among those that leave out more and more of each end.
Grid search_grid(std::span<const float> values, const float* costs, const QuantizeMode& mode, DType activations,
                 std::string_view name) {
  const auto [lowest, highest] = std::ranges::minmax(values);
  const GroupRange whole{std::min(lowest, 0.0F), std::max(highest, 0.0F)};
  Grid best = checked_grid(whole, mode, activations, name);
  if (mode.bits == 8) return best;
  constexpr int kTrials = 10;
  constexpr float kStep = 0.03F;
  float least = HUGE_VALF;
  for (int trial = 0; trial < kTrials; ++trial) {
    const float kept = 1 - kStep * static_cast<float>(trial);
    const Grid grid = fit_grid({whole.lowest * kept, whole.highest * kept}, mode, scale_type(mode, activations));
    const float inverse = 1 / grid.scale;
    constexpr size_t kSums = 8;
    std::array<float, kSums> sums{};
    const auto add = [&](size_t k, size_t lane) {
      const float miss = values[k] - static_cast<float>(grid.code(values[k] * inverse) - grid.zero) * grid.scale;
      sums[lane] += costs[k] * miss * miss;
    };
    size_t k = 0;
    for (; k + kSums <= values.size(); k += kSums) {
      for (size_t lane = 0; lane < kSums; ++lane) add(k + lane, lane);
    }
    for (; k < values.size(); ++k) add(k, 0);
    const float error = std::reduce(sums.begin(), sums.end());
    if (error >= least) continue;
    least = error;
    best = grid;
  }
  return best;
}

}  // namespace

Rounding search_grids(const Tensor& weights, std::span<const float> factors, std::span<const float> costs,
                      const QuantizeMode& mode, DType activations, std::string_view name, ThreadPool& pool) {
  constexpr int64_t kTaskChannels = 32;
  const int64_t channels = weights.extents()[0];
  const int64_t depth = weights.extents()[1];
  const WeightFormat format = format_of(mode, depth);
  const int64_t groups = ceil_divide(depth, format.group);
  std::vector<float> stretched_costs(depth);
  for (int64_t k = 0; k < depth; ++k) stretched_costs[k] = costs[k] / (factors[k] * factors[k]);

  Tensor scales(DType::kF32, {channels, groups});
  Tensor zeros(DType::kU8, {channels, groups});
  pool.run_blocks(channels, kTaskChannels, [&](int64_t first, int64_t end) {
    std::vector<float> stretched(depth);
    for (int64_t n = first; n < end; ++n) {
      for (int64_t k = 0; k < depth; ++k) stretched[k] = weights.data<float>()[n * depth + k] * factors[k];
      for (int64_t group = 0; group < groups; ++group) {
        const int64_t k = group * format.group;
        const std::span values = std::span(stretched).subspan(k, std::min(format.group, depth - k));
        const Grid grid = search_grid(values, &stretched_costs[k], mode, activations, name);
        scales.mutable_data<float>()[n * groups + group] = grid.scale;
        zeros.mutable_data<uint8_t>()[n * groups + group] = static_cast<uint8_t>(grid.zero);
      }
    }
  });
  return {.format = format, .depth = depth, .scales = scales.cast(scale_type(mode, activations)), .zeros = zeros};
}

}  // namespace braze
