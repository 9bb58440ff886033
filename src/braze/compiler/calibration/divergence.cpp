#include "braze/compiler/calibration/divergence.h"

#include <algorithm>
#include <cmath>
#include <future>
#include <numeric>

#include "braze/compiler/calibration/sites.h"
#include "braze/support/parallel.h"

namespace braze {
namespace {

double log_sum_exp(std::span<const float> logits) {
  const float peak = std::ranges::max(logits);
  double total = 0;
  for (const float logit : logits) total += std::exp(logit - peak);
  return peak + std::log(total);
}

}  // namespace

Divergence divergence_between(const Tensor& reference, const Tensor& logits, int threads) {
  const int64_t rows = reference.extents()[0];
  const auto width = static_cast<size_t>(reference.extents()[1]);
  std::vector<Divergence> by_row(rows);
  parallel_for(rows, threads, [&](int64_t row) {
    const std::span wanted(reference.data<float>() + row * width, width);
    const std::span found(logits.data<float>() + row * width, width);
    const double wanted_total = log_sum_exp(wanted);
    const double found_total = log_sum_exp(found);
    double kl = 0;
    for (size_t id = 0; id < width; ++id) {
      const double logprob = wanted[id] - wanted_total;
      kl += std::exp(static_cast<float>(logprob)) * (logprob - (found[id] - found_total));
    }
    const bool is_same =
        std::ranges::max_element(wanted) - wanted.begin() == std::ranges::max_element(found) - found.begin();
    by_row[row] = {kl < 0 ? 0 : kl, is_same ? 1.0 : 0.0};
  });
  Divergence mean{.tokens = rows};
  for (const Divergence& row : by_row) {
    mean.kl += row.kl / static_cast<double>(rows);
    mean.top_tokens += row.top_tokens;
  }
  mean.top_tokens /= static_cast<double>(rows);
  return mean;
}

FloatModel::FloatModel(const Graph& imported, std::optional<DType> precision, std::vector<Batch> steps,
                       LocalDevice& device)
    : graph_(precision ? lower_precision(canonical(imported), {precision}) : canonical(imported)),
      steps_(std::move(steps)),
      run_(graph_, steps_, device) {}

Tensor FloatModel::logits(const Reporter& reporter,
                          const std::function<void(const std::string&, const Tensor&)>& on_layer) {
  const auto rows_at = [&](ValueId value) { return run_.rows_on_host(value, graph_[value].type.shape.back().value()); };
  const std::map<int32_t, ValueId> layers = layer_outputs(graph_);
  for (int64_t done = 0; const auto& [source, value] : layers) {
    reporter.progress("running the float model", done++, std::ssize(layers));
    if (on_layer) {
      on_layer(graph_.sources[source].name, rows_at(value));
    } else {
      run_.at(value);
    }
  }
  return rows_at(graph_.outputs.front().value);
}

Tensor logits_of(const Model& model, const Text& text, const Reporter& reporter) {
  std::vector<Tensor> parts;
  const auto show = [&] { reporter.progress("running the model", std::ssize(parts), std::ssize(text)); };
  for (const TokenIds& ids : text) parts.push_back(model.logits(ids, show));
  return stacked_rows(parts, model.language_model().vocabulary);
}

Divergence divergence_of(const Model& model, const Graph& imported, std::optional<DType> precision, const Text& text,
                         LocalDevice& device, const Reporter& reporter) {
  FloatModel floats(imported, precision, steps_of(text, model.language_model(), imported.symbols), device);
  // With a GPU, each run's time is that of one host thread, which fills new pages.
  const bool overlaps = device.is_gpu();
  const Reporter silent;
  std::future found = std::async(overlaps ? std::launch::async : std::launch::deferred,
                                 [&] { return logits_of(model, text, overlaps ? silent : reporter); });
  const Tensor wanted = floats.logits(reporter);
  return divergence_between(wanted, found.get(), device.threads());
}

double measuring_seconds(const Graph& imported, const LocalDevice& device) {
  constexpr double kPasses = 5;  // sampling a few sequences counts for three
  return kPasses * 2 * weights_for_each_row(imported) * kMeasuredTokens / device.flops();
}

}  // namespace braze
