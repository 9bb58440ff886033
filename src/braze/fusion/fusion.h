// Graph in, regions out.
#pragma once

#include <string>
#include <vector>

#include "braze/fusion/region.h"

namespace braze {

// A tensor that exists in memory.
struct Storage {
  TensorType type;
  int input = -1;   // its position, if it is one of the graph's inputs
  int output = -1;  // likewise
  ConstantPtr weight;
};

struct BoundRegion {
  Region region;
  std::vector<int> storages;  // for each of the region's buffers
};

struct FusedGraph {
  std::vector<Storage> storages;
  std::vector<BoundRegion> regions;   // in an order that they can run in
  std::vector<std::string> refusals;  // why each value that was stored for another region couldn't be fused into it
};

// Needs a graph that has been through the passes.
FusedGraph fuse(const Graph& graph);

std::string to_text(const FusedGraph& fused);

}  // namespace braze
