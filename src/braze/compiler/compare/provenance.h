// Whether an artifact was compiled from a model. It holds no digest of it, but it has its names and its weights.
#pragma once

#include <span>

#include "braze/compiler/compare/observed_run.h"
#include "braze/compiler/compiler.h"
#include "braze/graph/graph.h"

namespace braze {

// With its dimensions pinned to those of `inputs`, and no dead nodes. Fails unless it has the plan's nodes and ports.
Graph import_source_of(const Plan& plan, const ModelSource& source, std::span<const Tensor> inputs);

// Fails if a weight that the region reads has other values than the model's of that name, as after more training.
void require_same_weights(const Graph& graph, const Artifact& artifact, const Bucket& bucket,
                          const ObservedRegion& region);

}  // namespace braze
