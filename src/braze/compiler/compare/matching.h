// Which of the model's values a stored tensor holds.
//
// An artifact doesn't say, and the passes can't be replayed to find out: it may come from other flags, or from another
// version. But it lists each launch's nodes, which leaves few candidates, and the elements decide among those.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "braze/compiler/compare/compare.h"
#include "braze/compiler/compare/observed_run.h"
#include "braze/compiler/compare/reference.h"
#include "braze/support/progress.h"

namespace braze {

struct Match {
  // Several if they lie side by side, as Q, K and V do. The one that differs most is first.
  std::vector<ValueId> values;
  Difference difference;  // that one's
};

// For each of the run's tensors: none if it is empty, or if no value could be it.
std::vector<std::optional<Match>> match_tensors(const Graph& graph, Reference& reference, const ObservedRun& run,
                                                const Reporter& reporter);

// Whether one of `nodes`, which are sorted, computes the value.
bool is_computed_by(const Node& value, std::span<const int> nodes);

}  // namespace braze
