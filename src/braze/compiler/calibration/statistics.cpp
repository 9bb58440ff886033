#include "braze/compiler/calibration/statistics.h"

#include <algorithm>

#include "braze/graph/composite.h"
#include "braze/support/text.h"

namespace braze {
namespace {

using enum Function;

constexpr int64_t kChunkRows = 8192;  // so that their copies take little memory

// Whether to multiply the inputs' difference by the inputs first, and by the weights last.
bool is_wide(const Site& site) { return !site.residual && site.depth() < 2 * site.channels(); }

// Zero times anything is zero, but for NaN and infinity.
void expect_finite(const DeviceTensor& sums, const Site& site, Algebra& algebra) {
  LocalDevice& device = algebra.device();
  const Tensor rows = device.download(algebra.times_transpose(sums, device.zeros({1, sums.extents[1]})));
  if (std::all_of(rows.data<float>(), rows.data<float>() + rows.size(), [](float row) { return row == 0; })) return;
  fail("the activations that meet the weight {} hold NaN or infinity, so it can't be calibrated. Check the samples.",
       in_quotes(site.matmuls.front().matrix.data->name()));
}

// From the two sums so far, the weights and a chunk of each sample, to the two sums with that chunk. The samples are
// the quantized run's inputs and the floats'; with a residual, also both streams before it, and the floats' after.
Graph accumulation(const Site& site, std::span<const DeviceTensor> samples) {
  SymbolicGraph graph;
  Builder& builder = graph.builder();
  const auto sample = [&](size_t i, const char* width) {
    return builder.cast(graph.input({"rows", width}, samples[i].dtype), DType::kF32);
  };
  // The tensor cores are ten times as fast on these, and their rounding is far below the damping.
  const auto narrow = [&](ValueId matrix) { return builder.cast(matrix, DType::kBF16); };
  const auto product = [&](ValueId a, ValueId b) { return stored_as(builder, builder.matmul(a, b), DType::kF32); };
  const auto plus_product = [&](ValueId sum, ValueId a, ValueId b) {
    return builder.apply(kAdd, {product(graph.transposed(a), b), sum});
  };
  const ValueId hessian = graph.input({"depth", "depth"});
  const ValueId drift = graph.input({is_wide(site) ? "depth" : "channels", "depth"});
  const ValueId weights = graph.input({"channels", "depth"});
  ValueId x = sample(0, "depth");
  const ValueId gap = narrow(builder.apply(kSub, {sample(1, "depth"), x}));
  if (is_wide(site)) {
    x = narrow(x);
    return graph.finish({plus_product(hessian, x, x), plus_product(drift, x, gap)});
  }

  ValueId lack = product(gap, graph.transposed(narrow(weights)));
  if (site.residual) {
    const ValueId stream = sample(2, "channels");
    const ValueId stream_gap = builder.apply(kSub, {sample(3, "channels"), stream});
    // The next norm divides a row's error by the row's size, which for a first token may be a thousand times more.
    const ValueId share = rms_norm(builder, sample(4, "channels"), 1, 1e-20).inverse_deviation;
    lack = builder.apply(kMul, {builder.apply(kAdd, {lack, stream_gap}), share});
    x = builder.apply(kMul, {x, share});
  }
  x = narrow(x);
  return graph.finish({plus_product(hessian, x, x), plus_product(drift, narrow(lack), x)});
}

Graph hessian_of_members(DType dtype) {
  SymbolicGraph graph;
  Builder& builder = graph.builder();
  const ValueId all = graph.input({"rows", "depth"}, dtype);
  const ValueId x = builder.cast(builder.take(all, graph.input({"members"}, DType::kI32), 0), DType::kF32);
  return graph.finish({builder.matmul(graph.transposed(x), x)});
}

}  // namespace

Statistics gather_statistics(const Site& site, const DeviceTensor& weights, StagedRun& floats, StagedRun& quantized,
                             Algebra& algebra) {
  const int64_t depth = site.depth();
  std::vector<DeviceTensor> samples{quantized.rows_at(site.input, depth), floats.rows_at(site.input, depth)};
  if (site.residual) {
    samples.push_back(quantized.rows_at(site.residual->before, site.channels()));
    samples.push_back(floats.rows_at(site.residual->before, site.channels()));
    samples.push_back(floats.rows_at(site.residual->after, site.channels()));
  }
  LocalDevice& device = algebra.device();
  const int64_t rows = samples.front().extents[0];
  std::vector<DeviceTensor> sums{device.zeros({depth, depth}),
                                 device.zeros({is_wide(site) ? depth : site.channels(), depth})};
  DeviceFunction accumulate(device, accumulation(site, samples));
  for (int64_t first = 0; first < rows; first += kChunkRows) {
    std::vector<DeviceTensor> inputs{sums[0], sums[1], weights};
    for (const DeviceTensor& sample : samples) inputs.push_back(sample.rows(first, std::min(kChunkRows, rows - first)));
    sums = accumulate.run(inputs);
  }
  for (const DeviceTensor& sum : sums) expect_finite(sum, site, algebra);
  return {sums[0], is_wide(site) ? algebra.times_transpose(weights, sums[1]) : sums[1], rows};
}

GroupStatistics::GroupStatistics(const Site& site, StagedRun& run, Algebra& algebra)
    : site_(site),
      algebra_(algebra),
      hessian_(algebra.device(), hessian_of_members(run.graph()[site.input].type.dtype)) {
  const std::vector<DeviceTensor> ends = run.at(*site.group_ends);
  const std::vector<DeviceTensor> inputs = run.at(site.input);
  rows_ = as_rows(inputs, site.depth());
  members_.resize(ends.front().size());
  int64_t start = 0;
  for (size_t batch = 0; batch < inputs.size(); ++batch) {
    const Tensor batch_ends = algebra.device().download(ends[batch]);
    for (int64_t group = 0, row = 0; group < groups(); ++group) {
      while (row < batch_ends.integer_at(group)) members_[group].push_back(start + row++);
    }
    start += inputs[batch].size() / site.depth();
  }
}

Statistics GroupStatistics::of(int64_t group) {
  LocalDevice& device = algebra_.device();
  const int64_t count = std::ssize(members_[group]);
  if (count == 0) return {device.zeros({site_.depth(), site_.depth()})};
  const DeviceTensor members = device.upload(Tensor::from_integers(DType::kI32, {count}, members_[group]));
  const DeviceTensor hessian = hessian_.run({rows_, members}).front();
  expect_finite(hessian, site_, algebra_);
  return {.hessian = hessian, .rows = count};
}

double statistics_flops(const Site& site) {
  const auto depth = static_cast<double>(site.depth());
  return 2 * depth * (depth + (is_wide(site) ? depth : 2 * static_cast<double>(site.channels())));
}

}  // namespace braze
