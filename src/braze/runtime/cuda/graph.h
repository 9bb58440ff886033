// A Recording as a CUDA graph.
#pragma once

#include <functional>
#include <string_view>

#include "braze/runtime/cuda/driver.h"
#include "braze/runtime/device.h"

namespace braze::cuda {

// Needs the context to be current.
class Graph final : public Recording {
 public:
  Graph(Owned<CUgraph> captured, CUcontext context);

  void replay(Stream stream) override;
  // For later replays. Those already launched keep what they had.
  void set_kernel(CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS& parameters, std::string_view action);

 private:
  Owned<CUgraph> captured_;  // its nodes are how the executable's are named
  Owned<CUgraphExec> executable_;
};

// The one node that `launch` adds to the graph that `stream` is capturing.
CUgraphNode node_added_by(const std::function<void()>& launch, Stream stream);

}  // namespace braze::cuda
