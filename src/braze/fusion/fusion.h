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

struct FusedGraph {
  std::vector<Storage> storages;
  std::vector<BoundRegion> regions;   // in an order that they can run in
  std::vector<std::string> refusals;  // why each thing that wasn't fused couldn't be
};

// Less than all is for tests and benchmarks. With none, every computed value is stored.
enum class Fusion : uint8_t { kNone, kVertical, kAll };

// Vertical fusion: producers with their consumers. Needs a graph that has been through the passes.
FusedGraph fuse(const Graph& graph, Fusion fusion = Fusion::kAll);

// Horizontal fusion: regions that are small at this shape, and independent, become the members of packs. The result is
// right for every shape.
FusedGraph pack_regions(const Graph& graph, const FusedGraph& fused, const SymbolValues& typical);

std::string to_text(const FusedGraph& fused);

}  // namespace braze
