#include "braze/compiler/compare/checkpoint.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "braze/compiler/calibration/divergence.h"
#include "braze/compiler/calibration/sensitivity.h"
#include "braze/compiler/compare/observed_run.h"
#include "braze/compiler/compare/tolerance.h"
#include "braze/frontends/checkpoint/import.h"
#include "braze/support/parallel.h"
#include "braze/support/text.h"

namespace braze {
namespace {

using Kind = NumericalFault::Kind;
using Layer = CheckpointComparison::Layer;

constexpr double kCloseKl = 0.05;

void check_given(const Text& text, const Model& artifact) {
  check_text(text, artifact.language_model());
  int64_t tokens = 0;
  for (const TokenIds& ids : text) tokens += std::ssize(ids);
  if (tokens > kMostStepTokens) fail("--ids has {} tokens in all. Give at most {}.", tokens, kMostStepTokens);
}

// A launch may store the stream and its norm alike, so the nearer is taken. None if the layer stores neither.
std::optional<double> error_of_layer(const std::string& name, const Tensor& wanted, const ObservedRun& run,
                                     const Plan& plan) {
  const auto source = static_cast<int>(std::ranges::find(plan.source_nodes, name) - plan.source_nodes.begin());
  std::optional<double> least;
  for (const StoredTensor& tensor : run.tensors) {
    if (tensor.values.size() != wanted.size() || !std::ranges::binary_search(run.regions[tensor.region].nodes, source))
      continue;
    const double error = std::sqrt(mean_squared_row_error(wanted, tensor.values.reshaped(wanted.extents())));
    if (!std::isfinite(error)) return NAN;
    least = std::min(error, least.value_or(error));
  }
  return least;
}

void find_fault(CheckpointComparison& result, double explained) {
  const auto blame = [&](Kind kind, auto layer) {
    result.fault = kind;
    result.faulty_layer = layer != result.layers.end() ? layer->name : result.layers.empty() ? "" : kHeadNode;
  };
  const auto first =
      std::ranges::find_if(result.layers, [&](const Layer& layer) { return !(layer.added <= explained); });
  if (first != result.layers.end()) return blame(std::isnan(first->error) ? Kind::kNonFinite : Kind::kDeparture, first);
  if (std::isnan(result.divergence.kl)) return blame(Kind::kNonFinite, result.layers.end());
  if (result.divergence.kl <= result.tolerance) return;
  // Logits have a deviation of a few, so a stream that is this near can't be the cause.
  const bool is_heads = !result.layers.empty() && 100 * std::pow(result.layers.back().error, 2) < result.divergence.kl;
  if (is_heads) return blame(Kind::kDeparture, result.layers.end());
  blame(Kind::kDrift, std::ranges::max_element(result.layers, {}, &Layer::added));
}

}  // namespace

CheckpointComparison compare_checkpoint(const std::string& folder, const Model& artifact, std::vector<TokenIds> text,
                                        int device, const CompareOptions& options) {
  if (options.tolerance && !(*options.tolerance >= 0)) {
    fail("--tolerance can't be {}. Give a KL divergence, such as 0.1.", *options.tolerance);
  }
  const LanguageModel& model = artifact.language_model();
  const Checkpoint checkpoint = import_checkpoint(folder, {.reporter = options.reporter});
  const Plan& plan = artifact.artifact().plan();
  const auto is_in_plan = [&](const SourceNode& node) {
    return node.op_type != kLayerKind || std::ranges::count(plan.source_nodes, node.name) > 0;
  };
  if (checkpoint.architecture != model.architecture || checkpoint.vocabulary != model.vocabulary ||
      !std::ranges::all_of(checkpoint.graph.sources, is_in_plan)) {
    fail("the artifact wasn't compiled from {}: their families, vocabularies or layers differ. Give its checkpoint.",
         in_quotes(folder));
  }
  // A sequence that meets a NaN ends there, with the tokens that lead to it.
  if (text.empty())
    text = sample_text(artifact, checkpoint.start_id, kMeasuredTokens, kMeasuringSeed, options.reporter).text;
  check_given(text, artifact);
  const Tensor logits = logits_of(artifact, text, options.reporter);
  const std::vector<Batch> steps = steps_of(text, model, checkpoint.graph.symbols);

  const Tolerance types = tolerance_for(checkpoint.graph, main_entry(plan).buckets.back());
  CheckpointComparison result{.tolerance = options.tolerance.value_or(kCloseKl), .basis = types.basis};
  std::optional<ObservedRun> run;
  if (is_paged(model)) run.emplace(observe_run(artifact, steps.front()));
  Cache cache = Cache::from_environment();
  LocalDevice local([&](const Target&) { return artifact.device().is_gpu(); }, device, core_count(), cache);
  const auto on_layer = [&](const std::string& name, const Tensor& wanted) {
    const std::optional<double> error = run ? error_of_layer(name, wanted, *run, plan) : std::nullopt;
    if (!error) return;
    const double before = result.layers.empty() ? 0 : result.layers.back().error;
    result.layers.push_back({name, *error, *error < before ? 0 : std::sqrt(*error * *error - before * before)});
  };
  const Tensor wanted = FloatModel(checkpoint.graph, DType::kF32, steps, local).logits(options.reporter, on_layer);
  if (std::isnan(divergence_between(wanted, wanted, core_count()).kl)) {
    fail("the checkpoint itself gives NaN or Inf in f32, so there is nothing to compare with. Check its weights.");
  }
  result.divergence = divergence_between(wanted, logits, core_count());
  find_fault(result, types.error);
  return result;
}

std::string CheckpointComparison::summary() const {
  const std::string at = faulty_layer.empty() ? "" : " at " + in_quotes(faulty_layer);
  if (fault == Kind::kNonFinite) {
    return fmt::format("the first NaN or Inf is{}, where the f32 model has none. Try --precision bf16 or f32.",
                       at.empty() ? " in the logits" : at);
  }
  const std::string verdict = !fault                      ? "the artifact is close to the f32 model on this text"
                              : fault == Kind::kDeparture ? "the artifact first departs from the f32 model" + at
                              : at.empty()
                                  ? "the artifact is not close to the f32 model"
                                  : "the artifact is not close to the f32 model, and most of the error comes in" + at;
  return fmt::format("{}: {}", verdict, divergence.describe());
}

std::string CheckpointComparison::to_text() const {
  std::string text = layers.empty() ? "" : fmt::format("  {:>8}  {:>8}  layer\n", "error", "added");
  for (const Layer& layer : layers) {
    text += fmt::format("{:1} {:8.1e}  {:8.1e}  {}\n", layer.name == faulty_layer ? ">" : "", layer.error, layer.added,
                        printable(layer.name));
  }
  return text + fmt::format("\nCompared {} layers of {}, with a tolerance of {:g} nats.\nT{}\n", layers.size(), basis,
                            tolerance, summary().substr(1));
}

std::string CheckpointComparison::to_json() const {
  using Json = nlohmann::ordered_json;
  Json listed = Json::array();
  for (const Layer& layer : layers)
    listed.push_back({{"layer", layer.name}, {"error", layer.error}, {"added", layer.added}});
  Json found;
  if (fault) found = {{"kind", name_of(*fault)}, {"node", faulty_layer.empty() ? Json() : Json(faulty_layer)}};
  return Json{{"agrees", !fault},
              {"kl_divergence", divergence.kl},
              {"equal_top_tokens", divergence.top_tokens},
              {"tokens", divergence.tokens},
              {"fault", found},
              {"tolerance", tolerance},
              {"layers", listed}}
      .dump(2);
}

}  // namespace braze
