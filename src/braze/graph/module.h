// A model with several entry points. They are parts of one Graph, so that the passes see which weights they share.
#pragma once

#include <string>
#include <vector>

#include "braze/graph/graph.h"

namespace braze {

// Positions in the Graph's inputs and outputs. The outputs depend on no other inputs.
struct EntryPorts {
  std::string name;
  std::vector<int> inputs;
  std::vector<int> outputs;
};

struct Module {
  Graph graph;
  std::vector<EntryPorts> entries;
};

// One entry point as a Graph of its own, with only the nodes, symbols and checks that it needs.
Graph graph_of(const Graph& whole, const EntryPorts& entry);

}  // namespace braze
