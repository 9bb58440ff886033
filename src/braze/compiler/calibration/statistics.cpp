#include "braze/compiler/calibration/statistics.h"

#include <algorithm>
#include <cmath>

#include "braze/graph/composite.h"
#include "braze/runtime/cpu/openblas.h"
#include "braze/support/text.h"

namespace braze {
namespace {

using enum Function;

// Whether to multiply the inputs' difference by the inputs first, and by the weights last.
bool is_wide(const Site& site) { return !site.residual && site.depth() < 2 * site.channels(); }

void expect_finite(const Tensor& sums, const Site& site) {
  if (std::all_of(sums.data<float>(), sums.data<float>() + sums.size(), [](float sum) { return std::isfinite(sum); }))
    return;
  fail("the activations that meet the weight {} hold NaN or infinity, so it can't be calibrated. Check the samples.",
       in_quotes(site.matmuls.front().matrix.data->name()));
}

}  // namespace

Statistics gather_statistics(const Site& site, const Tensor& weights, StagedRun& floats, StagedRun& quantized,
                             LocalDevice& device) {
  const Tensor rows = quantized.rows_at(site.input, site.depth());
  Graph graph;
  Builder builder(graph);
  // The CPU's kernels take any size, so all sites share them.
  const auto size = [&](const char* name, int64_t value) {
    return device.is_gpu() ? Dim(value) : graph.symbols.emplace_back(SymbolInfo{name}).dim();
  };
  const Dim count = size("rows", rows.extents()[0]);
  const Dim depth = size("depth", site.depth());
  const Dim channels = size("channels", site.channels());
  Batch inputs;
  const auto input = [&](const Tensor& tensor, Shape shape) {
    inputs.push_back(tensor);
    return builder.cast(builder.input(std::to_string(inputs.size()), {tensor.dtype(), std::move(shape)}), DType::kF32);
  };
  const auto transposed = [&](ValueId matrix) { return builder.move_axis(matrix, 0, 1); };

  const ValueId w = input(weights, {channels, depth});
  ValueId x = input(rows, {count, depth});
  const ValueId gap = builder.apply(kSub, {input(floats.rows_at(site.input, site.depth()), {count, depth}), x});
  ValueId drift = 0;
  if (is_wide(site)) {
    drift = builder.matmul(w, builder.matmul(transposed(gap), x));
  } else {
    ValueId lack = builder.matmul(gap, transposed(w));
    if (site.residual) {
      const auto stream = [&](StagedRun& run, ValueId value) {
        return input(run.rows_at(value, site.channels()), {count, channels});
      };
      const ValueId stream_gap =
          builder.apply(kSub, {stream(floats, site.residual->before), stream(quantized, site.residual->before)});
      // The next norm divides a row's error by the row's size, which for a first token may be a thousand times more.
      const ValueId weight = rms_norm(builder, stream(floats, site.residual->after), 1, 1e-20).inverse_deviation;
      lack = builder.apply(kMul, {builder.apply(kAdd, {lack, stream_gap}), weight});
      x = builder.apply(kMul, {x, weight});
    }
    drift = builder.matmul(transposed(lack), x);
  }
  builder.output("hessian", builder.matmul(transposed(x), x));
  builder.output("drift", drift);

  const Batch results = device.run(remove_dead_nodes(std::move(graph)), {&inputs, 1}).front();
  for (const Tensor& result : results) expect_finite(result, site);
  return {results[0], results[1], rows.extents()[0]};
}

Statistics group_statistics(const Site& site, std::span<const Tensor> inputs, std::span<const Tensor> ends,
                            int64_t group) {
  const int64_t depth = site.depth();
  std::vector<Tensor> parts;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const int64_t first = group == 0 ? 0 : ends[i].integer_at(group - 1);
    const std::byte* start = inputs[i].data() + first * depth * size_of(inputs[i].dtype());
    parts.emplace_back(inputs[i].dtype(), Extents{ends[i].integer_at(group) - first, depth}, start, nullptr);
  }
  const Tensor x = stacked_rows(parts, depth).cast(DType::kF32);
  Tensor hessian(DType::kF32, {depth, depth});
  std::fill_n(hessian.mutable_data<float>(), hessian.size(), 0);
  if (x.size() > 0) {
    openblas_services().gemm_f32(true, false, depth, depth, x.extents()[0], x.data<float>(), depth, x.data<float>(),
                                 depth, hessian.mutable_data<float>(), depth);
  }
  expect_finite(hessian, site);
  return {.hessian = hessian, .rows = x.extents()[0]};
}

double statistics_flops(const Site& site) {
  const auto depth = static_cast<double>(site.depth());
  return 2 * depth * (depth + (is_wide(site) ? depth : 2 * static_cast<double>(site.channels())));
}

}  // namespace braze
