// Runs both, and decides which difference is the first fault.
#include "braze/compiler/compare/compare.h"

#include <algorithm>
#include <filesystem>
#include <iterator>

#include "braze/compiler/compare/matching.h"
#include "braze/compiler/compare/provenance.h"
#include "braze/compiler/compare/remedy.h"
#include "braze/compiler/compare/tolerance.h"
#include "braze/runtime/signature.h"
#include "braze/support/text.h"

namespace braze {
namespace {

using Kind = NumericalFault::Kind;

// Unrelated tensors differ by 1 or more. Past this, the passes may have stored something that the model never computes.
constexpr double kUnrecognizable = 0.5;

// An output may be an input or a constant, which no node computes.
SourceNode source_of(const Graph& graph, ValueId value) {
  const Origins& computed = graph[base_of(graph, value)].origins;
  const Origins& origins = computed.empty() ? graph[value].origins : computed;
  return origins.empty() ? SourceNode() : graph.sources[origins.back()];
}

class Diagnosis {
 public:
  Diagnosis(const Graph& graph, const Artifact& artifact, const ObservedRun& run,
            const std::vector<std::optional<Match>>& matches, const std::vector<Range>& ranges, Tolerance tolerance)
      : graph_(graph),
        artifact_(artifact),
        run_(run),
        matches_(matches),
        ranges_(ranges),
        tolerance_(std::move(tolerance)),
        too_large_(too_large_for_f16(graph, ranges)) {}

  std::optional<NumericalFault> first_fault() const {
    const std::vector<bool> spreads = differences_that_reach_an_output();
    const bool output_differs = std::ranges::count(spreads, true) > 0;
    for (size_t i = 0; i < matches_.size(); ++i) {
      if (!matches_[i] || !matches_[i]->difference.exceeds(tolerance_.error)) continue;
      const Difference& difference = matches_[i]->difference;
      // A -inf that does no harm is a mask. Another NaN or Inf is a fault even if these inputs let it vanish.
      const bool is_alarming = output_differs || difference.nans + difference.positive_infinities > 0;
      if (spreads[i] || (is_alarming && difference.error < kUnrecognizable)) return fault_at(i, *matches_[i]);
    }
    for (const GraphPort& output : graph_.outputs) {
      if (ranges_[output.value].has_nan_or_inf) return fault_in_model(output.value);
    }
    return std::nullopt;
  }

 private:
  // Walks back from the outputs, through the tensors that are not known to agree.
  std::vector<bool> differences_that_reach_an_output() const {
    std::vector<bool> spreads(matches_.size());
    std::set<int> suspects;
    for (size_t i = matches_.size(); i-- > 0;) {
      const StoredTensor& tensor = run_.tensors[i];
      const bool is_output = run_.bucket.buffers[tensor.buffer].space == Buffer::Space::kOutput;
      const bool may_differ = matches_[i] ? matches_[i]->difference.exceeds(tolerance_.error) : !is_output;
      spreads[i] = may_differ && (is_output || suspects.contains(tensor.buffer));
      const std::vector<int>& reads = run_.regions[tensor.region].reads;
      if (spreads[i]) suspects.insert(reads.begin(), reads.end());
    }
    return spreads;
  }

  NumericalFault fault_of(Kind kind, ValueId value) const {
    const SourceNode source = source_of(graph_, value);
    return {.kind = kind, .node = source.name, .op_type = source.op_type, .magnitude = ranges_[value].magnitude()};
  }

  NumericalFault fault_in_model(ValueId value) const {
    for (bool has_cause = true; has_cause;) {
      const std::vector<ValueId>& operands = graph_[value].operands;
      const auto cause = std::ranges::find_if(operands, [&](ValueId x) { return ranges_[x].has_nan_or_inf; });
      has_cause = cause != operands.end() && !graph_[base_of(graph_, *cause)].origins.empty();
      if (has_cause) value = *cause;
    }
    return fault_of(Kind::kNonFiniteInModel, value);
  }

  // The first value on the way to `stored`, within its region, that is too large: computed there, or else read.
  std::optional<ValueId> overflow_behind(ValueId stored, const ObservedRegion& region) const {
    std::optional<ValueId> found;
    for (std::set<ValueId> pending{stored}; !pending.empty();) {
      const ValueId value = *pending.rbegin();
      pending.erase(value);
      const Node& node = graph_[value];
      if (value != stored && !node.is<ViewOp>() && !is_computed_by(node, region.nodes)) continue;
      pending.insert(node.operands.begin(), node.operands.end());
      const bool reads_large = node.is<MatMulOp>() && (too_large_[node.operands[0]] || too_large_[node.operands[1]]);
      if (!node.is<ViewOp>() && (too_large_[value] || reads_large)) found = value;
    }
    return found;
  }

  NumericalFault fault_at(size_t tensor, const Match& match) const {
    const ObservedRegion& region = run_.regions[run_.tensors[tensor].region];
    require_same_weights(graph_, artifact_, run_.bucket, region);
    const ValueId stored = match.values.front();
    const bool is_finite = match.difference.non_finite() == 0;
    const auto overflow = is_finite || !uses_f16() ? std::nullopt : overflow_behind(stored, region);
    NumericalFault fault = fault_of(is_finite  ? Kind::kDeparture
                                    : overflow ? Kind::kOverflow
                                               : Kind::kNonFinite,
                                    overflow.value_or(stored));
    if (overflow) {
      for (const ValueId operand : graph_[*overflow].operands) {
        fault.magnitude = std::max(fault.magnitude, too_large_[operand] ? ranges_[operand].magnitude() : 0);
      }
    }
    fault.tensor = tensor;
    for (const int node : region.nodes) fault.fused.push_back(graph_.sources[node].name);
    if (!tolerance_.has_halves && !tolerance_.is_quantized) return fault;

    std::set<int> nodes = overflow ? cure_for_overflow(*overflow) : std::set<int>();
    // A region computes in f32, so what it loses, it loses in its operands' rounding or its result's.
    if (nodes.empty()) std::ranges::copy(run_.nodes_with_producers(region, is_half), std::inserter(nodes, nodes.end()));
    if (nodes.empty()) return fault;
    fault.keep_f32 = pattern_for(graph_, nodes);
    // The model's own types are 16-bit, which --keep-f32 changes only as part of lowering.
    const bool needs_precision = artifact_.plan().precision == "keep" && tolerance_.has_halves;
    fault.flags = fmt::format("{}--keep-f32 {}",
                              !needs_precision ? ""
                              : uses_f16()     ? "--precision f16 "
                                               : "--precision bf16 ",
                              shell_quoted(fault.keep_f32));
    return fault;
  }

  bool uses_f16() const {
    const auto is_f16 = [](const auto& value) { return value.type.dtype == DType::kF16; };
    return std::ranges::any_of(run_.bucket.buffers, is_f16) || std::ranges::any_of(graph_.nodes, is_f16);
  }

  // For the later ones too, which this one's NaNs hide in the artifact, but not in the model.
  std::set<int> cure_for_overflow(ValueId first) const {
    std::vector<ValueId> stored{first};
    for (const std::optional<Match>& match : matches_) {
      if (match) stored.insert(stored.end(), match->values.begin(), match->values.end());
    }
    return nodes_to_widen(graph_, too_large_, std::move(stored));
  }

  const Graph& graph_;
  const Artifact& artifact_;
  const ObservedRun& run_;
  const std::vector<std::optional<Match>>& matches_;
  const std::vector<Range>& ranges_;
  Tolerance tolerance_;
  std::vector<bool> too_large_;
};

}  // namespace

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
  result.fault = Diagnosis(graph, artifact.artifact(), run, matches, reference.ranges(), tolerance).first_fault();
  return result;
}

}  // namespace braze
