#include "braze/compiler/compare/compare.h"

#include <filesystem>

#include "braze/compiler/compare/diagnosis.h"
#include "braze/compiler/compare/provenance.h"
#include "braze/runtime/signature.h"
#include "braze/support/text.h"

namespace braze {

void require_comparable(const ModelSource& source, const Model& artifact) {
  std::error_code ignored;
  if (artifact.is_language_model()) {
    unsupported(
        "the artifact was compiled from a checkpoint, and `braze compare` takes only ONNX models. Compile the "
        "checkpoint with --precision f32 too, and compare the two artifacts' `logits` in Python.");
  }
  if (std::filesystem::is_directory(source.path, ignored)) {
    fail("{} is a folder, but the artifact was compiled from an ONNX model. Give that .onnx file.",
         in_quotes(source.path));
  }
}

Comparison compare(const ModelSource& source, const Model& artifact, std::span<const Tensor> given,
                   const CompareOptions& options) {
  require_comparable(source, artifact);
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
  Comparison result{tolerance.error, options.tolerance ? "" : tolerance.basis};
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
  result.fault = first_fault({graph, artifact.artifact(), run, matches, reference.ranges(), tolerance});
  return result;
}

}  // namespace braze
