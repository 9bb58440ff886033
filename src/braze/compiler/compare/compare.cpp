#include "braze/compiler/compare/compare.h"

#include <algorithm>
#include <filesystem>

#include "braze/compiler/compare/diagnosis.h"
#include "braze/compiler/compare/provenance.h"
#include "braze/runtime/signature.h"
#include "braze/support/text.h"

namespace braze {
namespace {

// Unless the user says so, no output that is further off is close, however well its types explain that.
constexpr double kClose = 0.05;

// The error, or the share of a row's that counts against the same tolerance: a row may err ten times as much, but by
// no more than a further 10%.
double weighed(const Difference& difference) {
  return std::max({difference.error, difference.row_error / 10, difference.row_error - 0.1});
}

}  // namespace

const TensorComparison* Comparison::worst_output() const {
  const TensorComparison* worst = nullptr;
  const auto badness = [](const Difference& of) { return std::pair(of.non_finite() > 0, weighed(of)); };
  for (const TensorComparison& tensor : tensors) {
    if (tensor.output.empty() || !tensor.difference) continue;
    if (worst == nullptr || badness(*tensor.difference) > badness(*worst->difference)) worst = &tensor;
  }
  return worst;
}

void require_comparable(const ModelSource& source, const Model& artifact) {
  std::error_code ignored;
  const bool is_folder = std::filesystem::is_directory(source.path, ignored);
  if (artifact.is_language_model() && !is_folder) {
    fail("{} is no folder, but the artifact was compiled from a checkpoint. Give that.", in_quotes(source.path));
  }
  if (is_folder && !artifact.is_language_model()) {
    fail("{} is a folder, but the artifact was compiled from an ONNX model. Give that .onnx file.",
         in_quotes(source.path));
  }
}

Comparison compare(const ModelSource& source, const Model& artifact, std::span<const Tensor> given,
                   const CompareOptions& options) {
  require_comparable(source, artifact);
  refuse_language_model(artifact.artifact().plan());
  if (options.tolerance && !(*options.tolerance >= 0)) {
    fail("--tolerance can't be {}. Give a relative error, such as 0.01.", *options.tolerance);
  }
  if (given.size() != artifact.inputs().size()) {
    fail("{} inputs are given, but the model has {}. Give each, in order.", given.size(), artifact.inputs().size());
  }
  std::vector<Tensor> inputs;
  for (const Port& port : artifact.inputs()) inputs.push_back(convert_input(port, given[inputs.size()]));
  const Graph graph = import_source_of(artifact.artifact().plan(), source, inputs);
  const ObservedRun run = observe_run(artifact, inputs);
  Reference reference(graph, inputs);
  const std::vector<std::optional<Match>> matches = match_tensors(graph, reference, run, options.reporter);

  Tolerance tolerance = tolerance_for(graph, run.bucket);
  tolerance.error = options.tolerance.value_or(tolerance.error);
  Comparison result{options.tolerance.value_or(std::min(tolerance.error, kClose)),
                    options.tolerance ? "" : tolerance.basis};
  for (size_t i = 0; i < matches.size(); ++i) {
    const auto& [buffer, launch, region, values] = run.tensors[i];
    TensorComparison& tensor = result.tensors.emplace_back(
        TensorComparison{.launch = launch, .dtype = values.dtype(), .extents = values.extents()});
    const Buffer& place = run.bucket.buffers[buffer];
    if (place.space == Buffer::Space::kOutput) tensor.output = graph.outputs[place.index].name;
    if (values.size() == 0) tensor.difference = Difference();
    if (const std::optional<Match>& match = matches[i]) {
      tensor.node = source_of(graph, match->values.front()).name;
      tensor.difference = match->difference;
    }
  }
  const Evidence evidence{graph, artifact.artifact(), run, matches, reference.ranges(), tolerance};
  result.fault = first_fault(evidence);
  const TensorComparison* worst = result.worst_output();
  if (result.fault || worst == nullptr || weighed(*worst->difference) <= result.tolerance) return result;
  // Only now is the tolerance lowered, so that what quantizing usually costs can't hide a worse fault behind it.
  tolerance.error = worst->difference->error > result.tolerance ? result.tolerance : worst->difference->error / 2;
  result.fault = first_fault(evidence).value_or(NumericalFault{.node = worst->node});
  result.fault->kind = NumericalFault::Kind::kDrift;
  return result;
}

}  // namespace braze
