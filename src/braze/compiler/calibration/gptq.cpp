#include "braze/compiler/calibration/gptq.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "braze/passes/grid.h"
#include "braze/runtime/cpu/openblas.h"
#include "braze/support/arithmetic.h"
#include "braze/support/parallel.h"

namespace braze {
namespace {

constexpr int64_t kTaskChannels = 96;
constexpr float kLargestFactor = 16;
// These were chosen on SmolLM2-135M. docs/internals/calibration.md says what else was tried.
constexpr float kDamping = 0.01F;
constexpr float kShrinkage = 0.3F;
constexpr float kDriftShare = 0.35F;
constexpr double kFactorPower = 0.12;

float diagonal(const Tensor& matrix, int64_t k) { return matrix.data<float>()[k * (matrix.extents()[0] + 1)]; }

std::vector<int64_t> by_importance(const Tensor& hessian) {
  std::vector<int64_t> order(hessian.extents()[0]);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int64_t k) { return diagonal(hessian, k); });
  return order;
}

// Few rows show correlations that aren't there, so the fewer they are, the more the diagonal is trusted over them.
Cholesky damped_factor(const Tensor& hessian, std::span<const int64_t> order, int64_t rows, int threads) {
  const int64_t depth = std::ssize(order);
  const auto own_share = kShrinkage * static_cast<float>(depth) / static_cast<float>(std::max<int64_t>(rows, 1));
  const float typical = std::max(diagonal(hessian, order[depth / 2]), diagonal(hessian, order.back()) * 1e-6F);
  const float common = typical > 0 ? typical * (kDamping + own_share * kShrinkage) : 1;
  std::vector<float> floors(depth);
  std::vector<float> damped(depth * depth);
  parallel_for(depth, threads, [&](int64_t i) {
    const float* from = hessian.data<float>() + order[i] * depth;
    for (int64_t j = 0; j <= i; ++j) damped[i * depth + j] = from[order[j]];
    floors[i] = common + own_share * from[order[i]];
    damped[i * depth + i] += floors[i];
  });
  return {std::move(damped), floors, threads};
}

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

// Some channels, with one contiguous row for each column of the weight, or for each group.
struct ChannelBlock {
  int64_t count = 0;
  std::vector<float> weights;  // in the factor's order, as are the next two
  std::vector<float> pending;  // what each column is to make up for, and once it is rounded, its own error
  std::vector<uint8_t> codes;
  std::vector<float> scales;
  std::vector<float> zeros;
};

void round_block(ChannelBlock& block, const Cholesky& factor, std::span<const int64_t> order,
                 std::span<const float> factors, const WeightFormat& format) {
  const int64_t depth = factor.size();
  const int64_t count = block.count;
  const auto highest_code = static_cast<float>((1 << format.bits) - 1);
  std::vector<float> later(Cholesky::kBlock * count);
  for (int64_t end = depth; end > 0;) {
    const int64_t first = (end - 1) / Cholesky::kBlock * Cholesky::kBlock;
    if (end < depth) {
      openblas_services().gemm_f32(true, false, end - first, count, depth - end, factor.row(end) + first, depth,
                                   &block.pending[end * count], count, later.data(), count);
      for (int64_t i = 0; i < (end - first) * count; ++i) block.pending[first * count + i] += later[i];
    }
    for (int64_t j = end - 1; j >= first; --j) {
      const float stretch = factors[order[j]];
      const float inverse_pivot = 1 / factor.row(j)[j];
      const float* __restrict weights = &block.weights[j * count];
      const float* __restrict scales = &block.scales[order[j] / format.group * count];
      const float* __restrict zeros = &block.zeros[order[j] / format.group * count];
      float* __restrict errors = &block.pending[j * count];
      uint8_t* __restrict codes = &block.codes[j * count];
      for (int64_t n = 0; n < count; ++n) {
        const float step = scales[n] / stretch;
        const float wanted = (weights[n] + errors[n] * inverse_pivot) / step + zeros[n];
        const float code = std::min(std::max(0.0F, wanted), highest_code) + kRounder - kRounder;
        codes[n] = static_cast<uint8_t>(code);
        errors[n] = weights[n] - (code - zeros[n]) * step;
      }
      for (int64_t i = first; i < j; ++i) {
        float* __restrict to = &block.pending[i * count];
        for (int64_t n = 0; n < count; ++n) to[n] += factor.row(j)[i] * errors[n];
      }
    }
    end = first;
  }
}

}  // namespace

Gptq::Gptq(const Tensor& hessian, int64_t rows, int threads)
    : threads_(threads),
      order_(by_importance(hessian)),
      factor_(damped_factor(hessian, order_, rows, threads)),
      costs_(order_.size()) {
  const float unit = factor_.row(factor_.size() / 2)[factor_.size() / 2];
  for (int64_t j = 0; j < factor_.size(); ++j) costs_[order_[j]] = std::pow(factor_.row(j)[j] / unit, 2.0F);
}

// The error is about the sum of cost / factor^2, times that of (factor * weight)^2, which sets the steps. That
// is least at a power of 1/4, but a group's range follows its largest element, which favours less.
std::vector<float> Gptq::column_factors(const Tensor& weights) const {
  const int64_t depth = factor_.size();
  std::vector<float> squares(depth, 1e-30F);
  for (int64_t n = 0; n < weights.extents()[0]; ++n) {
    const float* channel = weights.data<float>() + n * depth;
    for (int64_t k = 0; k < depth; ++k) squares[k] += channel[k] * channel[k];
  }
  std::vector<float> factors(depth);
  for (int64_t k = 0; k < depth; ++k)
    factors[k] = static_cast<float>(std::pow(double{costs_[k]} / squares[k], kFactorPower));
  std::vector<float> sorted = factors;
  std::ranges::nth_element(sorted, sorted.begin() + depth / 2);
  const float unit = sorted[depth / 2] / std::sqrt(kLargestFactor);
  for (float& factor : factors) factor = std::clamp(factor / unit, 1.0F, kLargestFactor);
  return factors;
}

Rounding Gptq::round(const float* weights, const float* drift, int64_t channels, std::span<const float> factors,
                     const QuantizeMode& mode, DType activations, std::string_view name) const {
  const int64_t depth = factor_.size();
  const WeightFormat format = format_of(mode, depth);
  const int64_t groups = ceil_divide(depth, format.group);
  Rounding result{format, depth, Tensor(DType::kU8, {channels, depth}), Tensor(DType::kF32, {channels, groups}),
                  Tensor(DType::kU8, {channels, groups})};
  std::vector<float> costs(depth);
  for (int64_t k = 0; k < depth; ++k) costs[k] = costs_[k] / (factors[k] * factors[k]);

  const int64_t tasks = ceil_divide(channels, kTaskChannels);
  std::vector<double> changes(tasks);
  std::vector<double> norms(tasks);
  parallel_for(tasks, threads_, [&](int64_t task) {
    const int64_t top = task * kTaskChannels;
    const int64_t count = std::min(kTaskChannels, channels - top);
    const std::vector<float> by_column(depth * count);
    const std::vector<float> by_group(groups * count);
    ChannelBlock block{count, by_column, by_column, std::vector<uint8_t>(depth * count), by_group, by_group};
    std::vector<float> stretched(depth);
    for (int64_t n = 0; n < count; ++n) {
      const int64_t start = (top + n) * depth;
      for (int64_t j = 0; j < depth; ++j) {
        block.weights[j * count + n] = weights[start + order_[j]];
        block.pending[j * count + n] = drift[start + order_[j]] * kDriftShare;
        stretched[j] = weights[start + j] * factors[j];
      }
      for (int64_t group = 0; group < groups; ++group) {
        const int64_t k = group * format.group;
        const std::span values = std::span(stretched).subspan(k, std::min(format.group, depth - k));
        const Grid grid = search_grid(values, &costs[k], mode, activations, name);
        result.scales.mutable_data<float>()[(top + n) * groups + group] = block.scales[group * count + n] = grid.scale;
        result.zeros.mutable_data<uint8_t>()[(top + n) * groups + group] = static_cast<uint8_t>(grid.zero);
        block.zeros[group * count + n] = static_cast<float>(grid.zero);
      }
    }
    factor_.solve(block.pending.data(), count);
    round_block(block, factor_, order_, factors, format);
    for (int64_t n = 0; n < count; ++n) {
      uint8_t* to = result.codes.mutable_data<uint8_t>() + (top + n) * depth;
      for (int64_t j = 0; j < depth; ++j) to[order_[j]] = block.codes[j * count + n];
    }
    changes[task] = std::inner_product(block.pending.begin(), block.pending.end(), block.pending.begin(), 0.0);
    norms[task] = std::inner_product(block.weights.begin(), block.weights.end(), block.weights.begin(), 0.0);
  });
  const double norm = std::accumulate(norms.begin(), norms.end(), 0.0);
  result.error = norm > 0 ? std::sqrt(std::accumulate(changes.begin(), changes.end(), 0.0) / norm) : 0;
  result.codes = compact_codes(result.codes, format.bits);
  result.scales = result.scales.cast(scale_type(mode, activations));
  return result;
}

}  // namespace braze
