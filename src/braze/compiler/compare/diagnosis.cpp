#include "braze/compiler/compare/diagnosis.h"

#include <algorithm>
#include <iterator>

#include "braze/compiler/compare/provenance.h"
#include "braze/compiler/compare/remedy.h"

namespace braze {
namespace {

using Kind = NumericalFault::Kind;

// Unrelated tensors differ by 1 or more. Past this, the passes may have stored something that the model never computes.
constexpr double kUnrecognizable = 0.5;

template <class T>
T take_last(std::set<T>& items) {
  return items.extract(std::prev(items.end())).value();
}

bool has_nan_or_plus_inf(const Difference& difference) { return difference.nans + difference.positive_infinities > 0; }

class Diagnosis : Evidence {
 public:
  explicit Diagnosis(const Evidence& evidence) : Evidence(evidence) {}

  std::optional<NumericalFault> first_fault() const {
    if (const std::vector<size_t> faulty = faulty_tensors(); !faulty.empty()) {
      // A NaN must not hide behind the error that quantizing has built up by then.
      const auto is_ruined = [&](size_t i) { return has_nan_or_plus_inf(matches[i]->difference); };
      const auto is_not_finite = [&](size_t i) { return matches[i]->difference.non_finite() > 0; };
      const size_t tensor =
          std::ranges::any_of(faulty, is_ruined) ? *std::ranges::find_if(faulty, is_not_finite) : faulty.front();
      for (const size_t i : std::set{faulty.front(), tensor}) {
        require_same_weights(graph, artifact, run.bucket, region_of(i));
      }
      return fault_at(tensor);
    }
    for (const GraphPort& output : graph.outputs) {
      if (ranges[output.value].has_nan_or_inf) return fault_in_model(output.value);
    }
    return std::nullopt;
  }

 private:
  const ObservedRegion& region_of(size_t tensor) const { return run.regions[run.tensors[tensor].region]; }

  std::vector<size_t> faulty_tensors() const {
    const std::vector<bool> spreads = differences_that_reach_an_output();
    const bool output_differs = std::ranges::count(spreads, true) > 0;
    std::vector<size_t> faulty;
    for (size_t i = 0; i < matches.size(); ++i) {
      if (!matches[i] || !matches[i]->difference.exceeds(tolerance.error)) continue;
      const Difference& difference = matches[i]->difference;
      // A -inf that does no harm is a mask. Another NaN or Inf is a fault even if these inputs let it vanish.
      const bool is_alarming = output_differs || has_nan_or_plus_inf(difference);
      if (spreads[i] || (is_alarming && difference.error < kUnrecognizable)) faulty.push_back(i);
    }
    return faulty;
  }

  // Walks back from the outputs, through the tensors that are not known to agree.
  std::vector<bool> differences_that_reach_an_output() const {
    std::vector<bool> spreads(matches.size());
    std::set<int> suspects;
    for (size_t i = matches.size(); i-- > 0;) {
      const StoredTensor& tensor = run.tensors[i];
      const bool is_output = run.bucket.buffers[tensor.buffer].space == Buffer::Space::kOutput;
      const bool may_differ = matches[i] ? matches[i]->difference.exceeds(tolerance.error) : !is_output;
      spreads[i] = may_differ && (is_output || suspects.contains(tensor.buffer));
      const std::vector<int>& reads = run.regions[tensor.region].reads;
      if (spreads[i]) suspects.insert(reads.begin(), reads.end());
    }
    return spreads;
  }

  NumericalFault fault_of(Kind kind, ValueId value) const {
    const SourceNode source = source_of(graph, value);
    return {.kind = kind, .node = source.name, .op_type = source.op_type, .magnitude = ranges[value].magnitude()};
  }

  NumericalFault fault_in_model(ValueId value) const {
    for (bool has_cause = true; has_cause;) {
      const std::vector<ValueId>& operands = graph[value].operands;
      const auto cause = std::ranges::find_if(operands, [&](ValueId x) { return ranges[x].has_nan_or_inf; });
      has_cause = cause != operands.end() && !graph[base_of(graph, *cause)].origins.empty();
      if (has_cause) value = *cause;
    }
    return fault_of(Kind::kNonFiniteInModel, value);
  }

  // The first value on the way to `stored`, within its region, that is too large: computed there, or else read.
  std::optional<ValueId> overflow_behind(ValueId stored, const ObservedRegion& region) const {
    std::optional<ValueId> found;
    for (std::set<ValueId> pending{stored}; !pending.empty();) {
      const ValueId value = take_last(pending);
      const Node& node = graph[value];
      if (value != stored && !node.is<ViewOp>() && !is_computed_by(node, region.nodes)) continue;
      pending.insert(node.operands.begin(), node.operands.end());
      const bool reads_large = node.is<MatMulOp>() && (too_large_[node.operands[0]] || too_large_[node.operands[1]]);
      if (!node.is<ViewOp>() && (too_large_[value] || reads_large)) found = value;
    }
    return found;
  }

  NumericalFault fault_at(size_t tensor) const {
    const Match& match = *matches[tensor];
    const ValueId stored = match.values.front();
    const bool is_finite = match.difference.non_finite() == 0;
    const auto overflow = is_finite || !uses_f16() ? std::nullopt : overflow_behind(stored, region_of(tensor));
    NumericalFault fault = fault_of(is_finite  ? Kind::kDeparture
                                    : overflow ? Kind::kOverflow
                                               : Kind::kNonFinite,
                                    overflow.value_or(stored));
    if (overflow) {
      for (const ValueId operand : graph[*overflow].operands) {
        fault.magnitude = std::max(fault.magnitude, too_large_[operand] ? ranges[operand].magnitude() : 0);
      }
    }
    fault.tensor = tensor;
    for (const int node : nodes_of(tensor)) fault.fused.push_back(graph.sources[node].name);

    std::set<int> nodes = overflow ? cure_for_overflow(*overflow) : std::set<int>();
    if (nodes.empty()) {
      nodes = nearest_roundings(tensor);
      nodes.merge(nearest_among(graph, tolerance.quantized_nodes, match.values));
    }
    if (nodes.empty()) return fault;
    fault.keep_f32 = pattern_for(graph, nodes);
    // --keep-f32 changes the model's own 16-bit types only as part of lowering.
    const bool needs_precision =
        artifact.plan().precision == "keep" &&
        std::ranges::any_of(graph.nodes, [](const Node& node) { return is_half(node.type.dtype); });
    fault.flags = fmt::format("{}--keep-f32 {}",
                              !needs_precision ? ""
                              : uses_f16()     ? "--precision f16 "
                                               : "--precision bf16 ",
                              shell_quoted(fault.keep_f32));
    return fault;
  }

  // Those of its region's nodes that lead to it from what was stored before. A launch also lists the other members of
  // its horizontal fusion, and other layers' nodes where they share a mask with it.
  std::set<int> nodes_of(size_t tensor) const {
    const std::vector<int>& listed = region_of(tensor).nodes;
    if (!matches[tensor]) return {listed.begin(), listed.end()};
    std::set<ValueId> stored_before;
    for (size_t i = 0; run.tensors[i].region < run.tensors[tensor].region; ++i) {
      if (matches[i]) stored_before.insert(matches[i]->values.begin(), matches[i]->values.end());
    }
    std::set pending(matches[tensor]->values.begin(), matches[tensor]->values.end());
    // The match may be a step too early, where the last changes as little as a bias near 0 does.
    for (ValueId value = *pending.begin(); value < graph.size(); ++value) {
      const auto is_pending = [&](ValueId x) { return pending.contains(x); };
      if (is_computed_by(graph[value], listed) && std::ranges::any_of(graph[value].operands, is_pending)) {
        pending.insert(value);
      }
    }
    std::set<int> nodes;
    while (!pending.empty()) {
      const Node& node = graph[take_last(pending)];
      std::ranges::set_intersection(node.origins, listed, std::inserter(nodes, nodes.end()));
      for (const ValueId operand : node.operands) {
        if (!stored_before.contains(operand)) pending.insert(operand);
      }
    }
    return nodes;
  }

  // A region computes in f32, so what it loses, it loses in its result's rounding or its operands'. Where those are all
  // wide, as after an earlier cure, the loss is further back.
  std::set<int> nearest_roundings(size_t tensor) const {
    const auto is_rounded = [&](int buffer) { return is_half(run.bucket.buffers[buffer].type.dtype); };
    std::set<int> nodes = is_rounded(run.tensors[tensor].buffer) ? nodes_of(tensor) : std::set<int>();
    for (std::set pending{tensor}; !pending.empty();) {
      const size_t reader = take_last(pending);
      const std::vector<int>& reads = region_of(reader).reads;
      const bool rounds = std::ranges::any_of(reads, is_rounded);
      if (rounds) nodes.merge(nodes_of(reader));
      for (size_t i = 0; i < reader; ++i) {
        if (!std::ranges::binary_search(reads, run.tensors[i].buffer)) continue;
        if (!rounds) pending.insert(i);
        if (is_rounded(run.tensors[i].buffer)) nodes.merge(nodes_of(i));
      }
    }
    return nodes;
  }

  bool uses_f16() const {
    const auto is_f16 = [](const auto& value) { return value.type.dtype == DType::kF16; };
    return std::ranges::any_of(run.bucket.buffers, is_f16) || std::ranges::any_of(graph.nodes, is_f16);
  }

  // For the later ones too, which this one's NaNs hide in the artifact, but not in the model.
  std::set<int> cure_for_overflow(ValueId first) const {
    std::vector<ValueId> stored{first};
    for (const std::optional<Match>& match : matches) {
      if (match) stored.insert(stored.end(), match->values.begin(), match->values.end());
    }
    return nodes_to_widen(graph, too_large_, std::move(stored));
  }

  std::vector<bool> too_large_ = too_large_for_f16(graph, ranges);
};

}  // namespace

std::optional<NumericalFault> first_fault(const Evidence& evidence) { return Diagnosis(evidence).first_fault(); }

SourceNode source_of(const Graph& graph, ValueId value) {
  const Origins& computed = graph[base_of(graph, value)].origins;
  const Origins& origins = computed.empty() ? graph[value].origins : computed;
  return origins.empty() ? SourceNode() : graph.sources[origins.back()];
}

}  // namespace braze
