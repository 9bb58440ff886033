#include "braze/compiler/calibration/calibrate.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "braze/compiler/calibration/divergence.h"
#include "braze/compiler/calibration/gptq.h"
#include "braze/compiler/calibration/grid_search.h"
#include "braze/compiler/calibration/sensitivity.h"
#include "braze/compiler/calibration/statistics.h"
#include "braze/passes/grid.h"
#include "braze/runtime/signature.h"
#include "braze/support/arithmetic.h"
#include "braze/support/parallel.h"

namespace braze {
namespace {

Rounding stacked(std::span<const Rounding> parts) {
  Rounding whole = parts.front();
  for (Tensor Rounding::*field : {&Rounding::codes, &Rounding::scales, &Rounding::zeros}) {
    std::vector<Tensor> tensors;
    for (const Rounding& part : parts) tensors.push_back(part.*field);
    whole.*field = stacked_rows(tensors, tensors.front().extents()[1]);
  }
  double squares = 0;
  for (const Rounding& part : parts) squares += part.error * part.error;
  whole.error = std::sqrt(squares / static_cast<double>(parts.size()));
  return whole;
}

// Each row of `values` over its factor.
Tensor divided(const Tensor& values, std::span<const float> factors, bool are_scales) {
  const int64_t width = values.size() / std::ssize(factors);
  std::vector<double> quotients(values.size());
  for (int64_t i = 0; i < values.size(); ++i) {
    quotients[i] = values.double_at(i) / factors[i / width];
    if (are_scales) quotients[i] = stored_scale(quotients[i], values.dtype());
  }
  return Tensor::from_doubles(values.dtype(), values.extents(), quotients);
}

// At most so many rows, from all over the matrix, in f32.
Tensor some_rows(const Tensor& matrix, int64_t most) {
  const int64_t rows = matrix.extents()[0];
  const int64_t row_bytes = matrix.byte_size() / rows;
  Tensor chosen(matrix.dtype(), {std::min(rows, most), matrix.extents()[1]});
  for (int64_t i = 0; i < chosen.extents()[0]; ++i) {
    // Not at a fixed stride, which could meet each sequence at one position.
    const int64_t row = rows <= most ? i : (i * rows + i * i % rows) / most;
    std::copy_n(matrix.data() + row * row_bytes, row_bytes, chosen.mutable_data() + i * row_bytes);
  }
  return chosen.cast(DType::kF32);
}

class Calibrating {
 public:
  Calibrating(const CalibrationTask& task, std::span<const Batch> batches, LocalDevice& device)
      : task_(task), device_(device), algebra_(device), floats_(task.graph, batches, device), quantized_(floats_) {}

  void add(const Site& site, const QuantizeMode& mode) { keep(site, round(site, mode)); }

  // In the fewest bits that add little to the divergence that the layers have caused.
  void add_head(const Site& site) {
    constexpr int64_t kRows = 512;
    constexpr double kAllowedShare = 1.05;
    constexpr double kAllowedNats = 0.001;
    const QuantizableMatmul& head = site.matmuls.front();
    const int threads = device_.threads();
    const auto rows_of_run = [&](StagedRun& run) {
      return device_.upload(some_rows(run.rows_on_host(site.input, site.depth()), kRows));
    };
    const auto logits = [&](const DeviceTensor& rows, const DeviceTensor& weights) {
      return device_.download(algebra_.times_transpose(rows, weights));
    };
    DeviceTensor exact = device_.upload(widened(head.matrix, threads));
    const Tensor wanted = logits(rows_of_run(floats_), exact);
    const DeviceTensor rows = rows_of_run(quantized_);
    const double allowed =
        divergence_between(wanted, logits(rows, std::exchange(exact, {})), threads).kl * kAllowedShare + kAllowedNats;
    const auto kl_with = [&](const Tensor& matrix) {
      return divergence_between(wanted, logits(rows, device_.upload(matrix)), threads).kl;
    };
    if (!head.is_table) {
      const Rounded rounded = round(site, task_.mode);
      if (kl_with(rounded.weights.front().dequantized(DType::kF32, threads, rounded.factors)) <= allowed)
        return keep(site, rounded);
    }
    QuantizedMatrix wide = quantize_matrix(head.matrix, kInt8Mode, head.activations, threads);
    if (kl_with(rounding_of(wide).dequantized(DType::kF32, threads)) <= allowed)
      result_.weights[head.matmul] = std::move(wide);
  }

  Calibration finish() && { return std::move(result_); }

 private:
  struct Rounded {
    std::vector<float> factors;
    std::vector<Rounding> weights;  // for each matmul
  };

  // The two runs choose different experts, so their rows can't be compared: each expert is rounded on its own inputs.
  Rounded round_experts(const Site& site, const QuantizeMode& mode) {
    const auto& [matmul, matrix, activations, is_table] = site.matmuls.front();
    const Tensor weights = widened(matrix, device_.threads());
    GroupStatistics groups(site, quantized_, algebra_);
    floats_.at(site.input);
    const int64_t channels = matrix.channels / groups.groups();
    const std::vector<float> ones(matrix.depth, 1);
    std::vector<Rounding> experts;
    for (int64_t i = 0; i < groups.groups(); ++i) {
      const Statistics statistics = groups.of(i);
      const Gptq gptq(statistics.hessian, statistics.rows, algebra_);
      const Tensor own = weights.rows(i * channels, channels);
      Rounding grids = search_grids(own, ones, gptq.costs(), mode, activations, matrix.data->name(), device_.pool());
      experts.push_back(gptq.round(std::move(grids), device_.upload(own), std::nullopt, ones));
    }
    return {ones, {stacked(experts)}};
  }

  Rounded round(const Site& site, const QuantizeMode& mode) {
    if (site.group_ends) return round_experts(site, mode);
    std::vector<Tensor> matrices;
    const DeviceTensor weights = device_.allocate(DType::kF32, {site.channels(), site.depth()});
    for (int64_t top = 0; const QuantizableMatmul& each : site.matmuls) {
      matrices.push_back(widened(each.matrix, device_.threads()));
      device_.upload(matrices.back(), weights.rows(top, each.matrix.channels));
      top += each.matrix.channels;
    }
    const Statistics statistics = gather_statistics(site, weights, floats_, quantized_, algebra_);
    const Gptq gptq(statistics.hessian, statistics.rows, algebra_);
    Rounded rounded{site.absorbers ? gptq.column_factors(weights) : std::vector<float>(site.depth(), 1)};
    for (int64_t top = 0; const auto& [matmul, matrix, activations, is_table] : site.matmuls) {
      Rounding grids = search_grids(matrices[rounded.weights.size()], rounded.factors, gptq.costs(), mode, activations,
                                    matrix.data->name(), device_.pool());
      rounded.weights.push_back(gptq.round(std::move(grids), weights.rows(top, matrix.channels),
                                           statistics.drift.rows(top, matrix.channels), rounded.factors));
      top += matrix.channels;
    }
    return rounded;
  }

  void keep(const Site& site, const Rounded& rounded) {
    const Graph& graph = task_.graph;
    const DType dtype = graph[site.input].type.dtype;
    for (size_t i = 0; i < site.matmuls.size(); ++i) {
      const auto& [matmul, matrix, activations, is_table] = site.matmuls[i];
      // A weight that several matmuls read is stored once, as the first has it. None of them has factors.
      const auto& [rounding, stored] = shared_
                                           .try_emplace({matrix, activations}, rounded.weights[i],
                                                        matrix_of(rounded.weights[i], matrix.data->name()))
                                           .first->second;
      result_.weights[matmul] = stored;
      const auto produce = [weight = rounding, factors = rounded.factors, dtype, threads = device_.threads()] {
        return weight.dequantized(dtype, threads, factors);
      };
      quantized_.replace_weight(matmul, Constant::deferred(dtype, stored.codes->extents(), produce));
    }
    if (!site.absorbers) return;
    for (const auto& [node, operand] : site.absorbers->vectors) {
      const Tensor vector = graph[base_of(graph, graph[node].operands[operand])].as<ConstantOp>()->data->load();
      result_.vectors[{node, operand}] = divided(vector, rounded.factors, false);
    }
    for (const ValueId matmul : site.absorbers->matmuls) {
      ConstantPtr& scales = result_.weights.at(matmul).scales;
      scales = Constant::from_tensor(divided(scales->load(), rounded.factors, true), scales->name());
    }
  }

  const CalibrationTask& task_;
  LocalDevice& device_;
  Algebra algebra_;
  StagedRun floats_;
  StagedRun quantized_;
  std::map<std::pair<FloatMatrix, DType>, std::pair<Rounding, QuantizedMatrix>> shared_;
  Calibration result_;
};

}  // namespace

int64_t CalibrationTask::tokens_wanted() const {
  constexpr int64_t kRowsPerColumn = 8;
  int64_t depth = 0;
  for (const QuantizableMatmul& each : matmuls) {
    depth = std::max(depth, each.matrix.depth * std::max<int64_t>(graph[each.matmul].as<MatMulOp>()->groups, 1));
  }
  return std::clamp<int64_t>(kRowsPerColumn * depth, 2048, 32768);
}

int64_t CalibrationTask::rows_of(const Batch& batch) const {
  EntryPoint entry{.symbols = graph.symbols};
  std::vector<Extents> extents;
  for (const GraphPort& port : graph.inputs) {
    extents.push_back(batch[entry.inputs.size()].extents());
    entry.inputs.push_back({port.name, graph[port.value].type, port.axis_names});
  }
  return graph[matmuls.front().matmul].type.shape[0].evaluate(bind_symbols(entry, extents));
}

double CalibrationTask::seconds(const LocalDevice& device, int64_t rows, bool samples_text) const {
  constexpr double kFlopsToSearch = 1500;  // what a weight's grid and its copies cost, as a product's operations
  constexpr double kBlockSeconds = 1e-3;   // for its trips between the host and a GPU
  double each_row = (samples_text ? 8 : 4) * weights_for_each_row(graph);
  double once = 0;
  double blocks = 0;
  double on_host = 0;
  for (const Site& site : find_sites(graph, matmuls)) {
    const auto depth = static_cast<double>(site.depth());
    const double weights = depth * static_cast<double>(site.channels());
    each_row +=
        site.group_ends ? 4 * weights_for_each_row(graph, graph[site.matmuls.front().matmul]) : statistics_flops(site);
    const auto factors =
        static_cast<double>(std::max<int64_t>(graph[site.matmuls.front().matmul].as<MatMulOp>()->groups, 1));
    once += depth * (factors * depth * depth + 2 * weights);
    blocks += factors * depth / Cholesky::kBlock;
    on_host += weights * kFlopsToSearch;
  }
  return (each_row * static_cast<double>(rows) + once) / device.flops() + on_host / device.host_flops() +
         (device.is_gpu() ? blocks * kBlockSeconds : 0);
}

Calibration calibrate(const CalibrationTask& task, std::span<const Batch> batches, LocalDevice& device,
                      const Reporter& reporter) {
  const std::vector<Site> sites = find_sites(task.graph, task.matmuls);
  const std::span layers = std::span(sites).first(sites.size() - (task.ends_in_head ? 1 : 0));
  // One batch is enough to rank the sites, unless it is a small leftover.
  const bool is_leftover = 3 * task.rows_of(batches.back()) < task.rows_of(batches.front());
  const StagedRun floats(task.graph, is_leftover ? batches.first(1) : batches.last(1), device);
  const std::vector<QuantizeMode> modes =
      modes_by_sensitivity(task.graph, layers, task.mode, floats, device.threads(), reporter);
  Calibrating calibrating(task, batches, device);
  for (size_t i = 0; i < sites.size(); ++i) {
    reporter.progress("calibrating", static_cast<int64_t>(i), std::ssize(sites));
    if (i == layers.size()) {
      calibrating.add_head(sites[i]);
    } else {
      calibrating.add(sites[i], modes[i]);
    }
  }
  return std::move(calibrating).finish();
}

}  // namespace braze
