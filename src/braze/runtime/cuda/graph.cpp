#include "braze/runtime/cuda/graph.h"

#include <algorithm>
#include <vector>

#include "braze/support/error.h"

namespace braze::cuda {
namespace {

// The nodes that the stream's next one would wait for.
std::vector<CUgraphNode> last_nodes(Stream stream) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  const CUgraphNode* nodes = nullptr;
  const CUgraphEdgeData* edges = nullptr;  // unread, but the driver refuses to leave out a PDL launch's
  size_t count = 0;
  check(driver().cuStreamGetCaptureInfo(stream, &status, nullptr, nullptr, &nodes, &edges, &count), "record a graph");
  if (status != CU_STREAM_CAPTURE_STATUS_ACTIVE) check(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "record a graph");
  return {nodes, nodes + count};
}

}  // namespace

Graph::Graph(Owned<CUgraph> captured, CUcontext context) : captured_(std::move(captured)) {
  CUgraphExec executable = nullptr;
  check(driver().cuGraphInstantiate(&executable, captured_.get(), 0), "build a graph");
  executable_ = own(executable, context, driver().cuGraphExecDestroy);
}

void Graph::replay(Stream stream) { check(driver().cuGraphLaunch(executable_.get(), stream), "launch a graph"); }

void Graph::set_kernel(CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS& parameters, std::string_view action) {
  check(driver().cuGraphExecKernelNodeSetParams(executable_.get(), node, &parameters), action);
}

CUgraphNode node_added_by(const std::function<void()>& launch, Stream stream) {
  const std::vector<CUgraphNode> before = last_nodes(stream);
  launch();
  std::vector<CUgraphNode> added = last_nodes(stream);
  std::erase_if(added, [&](CUgraphNode node) { return std::ranges::count(before, node) != 0; });
  BRAZE_ASSERT(added.size() == 1);
  return added.front();
}

}  // namespace braze::cuda
