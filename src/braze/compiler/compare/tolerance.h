// How far from the f32 model an artifact's types explain its being.
#pragma once

#include <set>
#include <string>

#include "braze/graph/graph.h"
#include "braze/plan/plan.h"

namespace braze {

struct Tolerance {
  double error = 0;
  std::string basis;  // "f16", "int4 weights"
  // The matmuls that --quantize took, in Graph::sources. The model's own quantized weights are the reference's too.
  std::set<int> quantized_nodes;
};

// By the coarsest type that the model or the bucket stores anything in.
Tolerance tolerance_for(const Graph& graph, const Bucket& bucket);

}  // namespace braze
