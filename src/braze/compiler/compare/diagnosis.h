// Decides which difference between an artifact and its model is the fault, and what would cure it.
#pragma once

#include <optional>
#include <span>

#include "braze/compiler/compare/matching.h"
#include "braze/compiler/compare/tolerance.h"

namespace braze {

struct Evidence {
  const Graph& graph;
  const Artifact& artifact;
  const ObservedRun& run;
  std::span<const std::optional<Match>> matches;  // for each of the run's tensors
  std::span<const Range> ranges;                  // for each of the graph's values
  const Tolerance& tolerance;
};

// The first NaN or Inf, or else the first departure. Fails if it is that the artifact has other weights.
std::optional<NumericalFault> first_fault(const Evidence& evidence);

// The node that computes a value. An output may be an input or a constant, which have none.
SourceNode source_of(const Graph& graph, ValueId value);

}  // namespace braze
