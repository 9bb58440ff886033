#include "braze/compiler/calibration/sensitivity.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "braze/passes/grid.h"
#include "braze/passes/packed_tensors.h"
#include "braze/support/arithmetic.h"

namespace braze {
namespace {

constexpr double kExtraBytes = 0.029;  // which leaves room for the artifact's alignment

int64_t packed_bytes(const Site& site, const QuantizeMode& mode) {
  const WeightFormat format = format_of(mode, site.depth());
  const int64_t depth = round_up(site.depth(), kSlabDepth);
  const int64_t groups = ceil_divide(depth, packed_group(format.group, site.depth()).value_or(format.group));
  const int64_t group_bytes =
      size_of(scale_type(mode, site.matmuls.front().activations)) + (format.zeros == Zeros::kWhole ? 1 : 0);
  return round_up(site.channels(), kStripChannels) * (depth * format.bits / 8 + groups * group_bytes);
}

// The share of `mode`'s squared error that a finer one leaves. Halving a group narrows its range by about a tenth.
double error_left(const QuantizeMode& finer, const QuantizeMode& mode) {
  if (finer.bits > mode.bits) return 0;
  if (finer.group == 0 || finer.group >= mode.group) return 1;
  return std::pow(0.82, std::log2(static_cast<double>(mode.group) / static_cast<double>(finer.group)));
}

// Where the error of the first of `sites` shows: the residual stream that it joins, or else what comes next.
ValueId watched_value(const Graph& graph, std::span<const Site> sites) {
  const ValueId product = sites.front().matmuls.back().matmul;
  for (ValueId value = product; value < graph.size(); ++value) {
    if (graph[value].applies(Function::kAdd) && is_of_layer(graph, value)) return value;
  }
  const auto joining = std::ranges::find_if(sites, [](const Site& site) { return site.residual.has_value(); });
  return joining != sites.end() ? joining->residual->after : product;
}

// Takes the step that wins most for its bytes, until none fits.
std::vector<QuantizeMode> spend(double budget, std::span<const Site> sites, std::span<const double> errors,
                                const QuantizeMode& mode) {
  std::vector<QuantizeMode> modes(sites.size(), mode);
  while (true) {
    struct Step {
      double gain = 0;
      double bytes = 0;
      size_t site = 0;
      QuantizeMode mode;
    } best;
    for (size_t i = 0; i < sites.size(); ++i) {
      for (const QuantizeMode& finer : kQuantizeModes) {
        const auto bytes = static_cast<double>(packed_bytes(sites[i], finer) - packed_bytes(sites[i], modes[i]));
        if (finer.is_float || bytes <= 0 || bytes > budget) continue;
        const double gain = errors[i] * (error_left(modes[i], mode) - error_left(finer, mode)) / bytes;
        if (gain > best.gain) best = {gain, bytes, i, finer};
      }
    }
    if (best.gain == 0) return modes;
    modes[best.site] = best.mode;
    budget -= best.bytes;
  }
}

}  // namespace

double mean_squared_row_error(const Tensor& wanted, const Tensor& found, int threads) {
  const int64_t width = wanted.extents()[1];
  std::vector<double> errors(wanted.extents()[0]);
  parallel_for(std::ssize(errors), threads, [&](int64_t row) {
    const Tensor a = wanted.rows(row, 1).cast(DType::kF32);
    const Tensor b = found.rows(row, 1).cast(DType::kF32);
    double change = 0;
    double norm = 0;
    for (int64_t i = 0; i < width; ++i) {
      const double value = a.data<float>()[i];
      change += (value - b.data<float>()[i]) * (value - b.data<float>()[i]);
      norm += value * value;
    }
    if (change != 0) errors[row] = change / (norm + 1e-30);
  });
  return std::accumulate(errors.begin(), errors.end(), 0.0) / static_cast<double>(std::max<size_t>(errors.size(), 1));
}

std::vector<QuantizeMode> modes_by_sensitivity(const Graph& graph, std::span<const Site> sites,
                                               const QuantizeMode& mode, StagedRun floats, int threads,
                                               const Reporter& reporter) {
  double budget = 0;
  for (const Site& site : sites) budget += kExtraBytes * static_cast<double>(packed_bytes(site, mode));

  std::vector<double> errors(sites.size());
  for (size_t i = 0; mode.bits < 8 && i < sites.size(); ++i) {
    reporter.progress("finding the sensitive layers", static_cast<int64_t>(i), std::ssize(sites));
    const ValueId watched = watched_value(graph, sites.subspan(i));
    size_t last = i;
    while (last + 1 < sites.size() && sites[last + 1].matmuls.front().matmul < watched) ++last;
    floats.at(sites[i].input);
    StagedRun trial = floats;
    for (const auto& [matmul, matrix, activations, is_table] : sites[i].matmuls) {
      const DType dtype = graph[sites[i].input].type.dtype;
      trial.replace_weight(matmul, Constant::from_tensor(nearest_values(matrix, mode, activations, dtype, threads)));
    }
    const auto stream_of = [&](StagedRun run) {
      run.at(sites[last].input);
      const std::vector<DeviceTensor> values = run.at(watched);
      return run.device().download(as_rows(values, values.front().extents.back()));
    };
    errors[i] = mean_squared_row_error(stream_of(floats), stream_of(trial), threads);
  }
  return spend(budget, sites, errors, mode);
}

}  // namespace braze
