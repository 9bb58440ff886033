#include "braze/compiler/calibration/gptq.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "braze/passes/grid.h"
#include "braze/support/arithmetic.h"

namespace braze {
namespace {

constexpr int64_t kBlock = Cholesky::kBlock;
constexpr int64_t kTaskChannels = 64;
constexpr float kLargestFactor = 16;
// These were chosen on SmolLM2-135M. docs/internals/calibration.md says what else was tried.
constexpr float kDamping = 0.01F;
constexpr float kShrinkage = 0.3F;
constexpr float kDriftShare = 0.35F;
constexpr double kFactorPower = 0.12;

std::vector<int64_t> by_importance(const Tensor& diagonal) {
  std::vector<int64_t> order(diagonal.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int64_t k) { return diagonal.data<float>()[k]; });
  return order;
}

// Few rows show correlations that aren't there, so the fewer they are, the more the diagonal is trusted over them.
std::vector<float> damping_for(const float* diagonal, std::span<const int64_t> order, int64_t rows) {
  const int64_t depth = std::ssize(order);
  const auto own_share = kShrinkage * static_cast<float>(depth) / static_cast<float>(std::max<int64_t>(rows, 1));
  const float typical = std::max(diagonal[order[depth / 2]], diagonal[order.back()] * 1e-6F);
  const float common = typical > 0 ? typical * (kDamping + own_share * kShrinkage) : 1;
  std::vector<float> damping;
  for (const int64_t k : order) damping.push_back(common + own_share * diagonal[k]);
  return damping;
}

// One block of the weight's columns, in the factor's order, each as a row of all the channels.
struct Panel {
  int64_t first = 0;
  int64_t height = 0;
  int64_t channels = 0;
  const float* weights = nullptr;
  // What each column is to make up for, and once it is rounded, its own error. Both are over kDriftShare, which spares
  // the device a pass to scale the drift.
  float* pending = nullptr;
};

// Some channels of the weight, with one contiguous row for each column or group. Rows have a fixed length, so that
// loops over them vectorize.
class ChannelBlock {
 public:
  ChannelBlock(const Rounding& grids, int64_t top)
      : format_(grids.format),
        top_(top),
        count_(std::min(kTaskChannels, grids.scales.extents()[0] - top)),
        scales_(grids.scales.extents()[1]),
        zeros_(scales_.size()),
        codes_(grids.depth) {
    for (int64_t group = 0; group < std::ssize(scales_); ++group) {
      scales_[group].fill(1);
      for (int64_t n = 0; n < count_; ++n) {
        const int64_t at = (top + n) * std::ssize(scales_) + group;
        scales_[group][n] = static_cast<float>(grids.scales.double_at(at));
        zeros_[group][n] = grids.zeros.data<uint8_t>()[at];
      }
    }
  }

  void round(const Panel& panel, const Cholesky& factor, std::span<const int64_t> order,
             std::span<const float> factors) {
    const auto highest_code = static_cast<float>((1 << format_.bits) - 1);
    std::array<Row<float>, kBlock> pending{};
    for (int64_t j = 0; j < panel.height; ++j)
      std::copy_n(panel.pending + j * panel.channels + top_, count_, pending[j].begin());
    Row<float> weights{};
    Row<float> changes{};
    Row<float> norms{};
    for (int64_t j = panel.height - 1; j >= 0; --j) {
      const int64_t k = order[panel.first + j];
      const float stretch = factors[k];
      const float pull = kDriftShare / factor.pivot(panel.first + j);
      const Row<float> scales = scales_[k / format_.group];
      const Row<float> zeros = zeros_[k / format_.group];
      std::copy_n(panel.weights + j * panel.channels + top_, count_, weights.begin());
      Row<float> errors;
      Row<uint8_t> codes;
      for (int64_t n = 0; n < kTaskChannels; ++n) {
        const float step = scales[n] / stretch;
        const float wanted = (weights[n] + pending[j][n] * pull) / step + zeros[n];
        const float code = std::min(std::max(0.0F, wanted), highest_code) + kRounder - kRounder;
        const float error = weights[n] - (code - zeros[n]) * step;
        codes[n] = static_cast<uint8_t>(code);
        errors[n] = error * (1 / kDriftShare);
        changes[n] += error * error;
        norms[n] += weights[n] * weights[n];
      }
      codes_[k] = codes;
      for (int64_t i = 0; i < j; ++i) {
        const float share = factor.at(panel.first + j, panel.first + i);
        for (int64_t n = 0; n < kTaskChannels; ++n) pending[i][n] += share * errors[n];
      }
      std::copy_n(errors.begin(), count_, panel.pending + j * panel.channels + top_);
    }
    change_ = std::accumulate(changes.begin(), changes.end(), change_);
    norm_ = std::accumulate(norms.begin(), norms.end(), norm_);
  }

  // Into all the weight's codes, as Rounding has them.
  void write(Tensor& codes) const {
    Tensor plain(DType::kU8, {count_, std::ssize(codes_)});
    auto* const to = plain.mutable_data<uint8_t>();
    for (int64_t first = 0, depth = std::ssize(codes_); first < depth; first += kBlock) {
      for (int64_t n = 0; n < count_; ++n) {
        for (int64_t k = first; k < std::min(first + kBlock, depth); ++k) to[n * depth + k] = codes_[k][n];
      }
    }
    const Tensor compact = compact_codes(plain, format_.bits);
    std::ranges::copy(compact.bytes(), codes.mutable_data() + top_ * codes.extents()[1]);
  }

  // Sums of squares.
  double change() const { return change_; }
  double norm() const { return norm_; }

 private:
  template <class T>
  using Row = std::array<T, kTaskChannels>;

  WeightFormat format_;
  int64_t top_;
  int64_t count_;
  std::vector<Row<float>> scales_;
  std::vector<Row<float>> zeros_;
  std::vector<Row<uint8_t>> codes_;
  double change_ = 0;
  double norm_ = 0;
};

}  // namespace

Gptq::Gptq(const DeviceTensor& hessian, int64_t rows, Algebra& algebra)
    : Gptq(hessian, algebra.diagonal(hessian), rows, algebra) {}

Gptq::Gptq(const DeviceTensor& hessian, const Tensor& diagonal, int64_t rows, Algebra& algebra)
    : algebra_(algebra),
      order_(by_importance(diagonal)),
      device_order_(algebra.device().upload(Tensor::from_integers(DType::kI32, diagonal.extents(), order_))),
      factor_(algebra.take_columns(algebra.take_columns(hessian, device_order_), device_order_),
              damping_for(diagonal.data<float>(), order_, rows), algebra),
      costs_(order_.size()) {
  const float unit = factor_.pivot(factor_.size() / 2);
  for (int64_t j = 0; j < factor_.size(); ++j) costs_[order_[j]] = std::pow(factor_.pivot(j) / unit, 2.0F);
}

// The error is about the sum of cost / factor^2, times that of (factor * weight)^2, which sets the steps. That
// is least at a power of 1/4, but a group's range follows its largest element, which favours less.
std::vector<float> Gptq::column_factors(const DeviceTensor& weights) const {
  const int64_t depth = factor_.size();
  const Tensor squares = algebra_.column_squares(weights);
  std::vector<float> factors(depth);
  for (int64_t k = 0; k < depth; ++k)
    factors[k] = static_cast<float>(std::pow(double{costs_[k]} / (squares.data<float>()[k] + 1e-30F), kFactorPower));
  std::vector<float> sorted = factors;
  std::ranges::nth_element(sorted, sorted.begin() + depth / 2);
  const float unit = sorted[depth / 2] / std::sqrt(kLargestFactor);
  for (float& factor : factors) factor = std::clamp(factor / unit, 1.0F, kLargestFactor);
  return factors;
}

// The device carries the errors from block to block, and the host from column to column within one.
Rounding Gptq::round(Rounding grids, const DeviceTensor& weights, const std::optional<DeviceTensor>& drift,
                     std::span<const float> factors) const {
  LocalDevice& device = algebra_.device();
  ThreadPool& pool = device.pool();
  const int64_t depth = factor_.size();
  const int64_t channels = weights.extents[0];
  // A block's rows start as its part of the drift, and end as its errors.
  const DeviceTensor pending =
      drift ? factor_.solve(algebra_.take_columns(*drift, device_order_)) : device.zeros({depth, channels});
  std::vector<std::optional<ChannelBlock>> blocks(ceil_divide(channels, kTaskChannels));
  pool.run(std::ssize(blocks), [&](int64_t i) { blocks[i].emplace(grids, i * kTaskChannels); });

  const DeviceTensor room = device.allocate(DType::kF32, {kBlock, channels});
  auto* const staged = reinterpret_cast<float*>(device.staging(2 * room.byte_size()));
  for (int64_t end = depth; end > 0;) {
    const int64_t first = (end - 1) / kBlock * kBlock;
    const Panel panel{first, end - first, channels, staged, staged + room.size()};
    const DeviceTensor own = pending.rows(first, panel.height);
    const DeviceTensor fetched = room.rows(0, panel.height);
    algebra_.take_columns(weights, device_order_.part(first, {panel.height}), fetched);
    device.download(fetched, staged);
    if (end < depth)
      algebra_.add_later(own, factor_.upper().rows(first, panel.height), pending.rows(end, depth - end), fetched);
    device.download(end < depth ? fetched : own, panel.pending);
    pool.run(std::ssize(blocks), [&](int64_t i) { blocks[i]->round(panel, factor_, order_, factors); });
    device.upload(panel.pending, own);
    end = first;
  }

  grids.codes = Tensor(DType::kU8, {channels, ceil_divide(depth * grids.format.bits, 8)});
  pool.run(std::ssize(blocks), [&](int64_t i) { blocks[i]->write(grids.codes); });
  double change = 0;
  double norm = 0;
  for (const std::optional<ChannelBlock>& block : blocks) {
    change += block->change();
    norm += block->norm();
  }
  grids.error = norm > 0 ? std::sqrt(change / norm) : 0;
  return grids;
}

}  // namespace braze
