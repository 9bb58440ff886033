#include <algorithm>
#include <boost/core/demangle.hpp>
#include <unordered_set>

#include "braze/profiler/cuda/cupti.h"
#include "braze/profiler/tracers.h"
#include "braze/runtime/cuda/cuda_device.h"
#include "braze/support/error.h"

namespace braze::cuda {
namespace {

// Notes which launch adds each node to the graph under capture. A library's call may add several, or none.
class NodeCounter final : public LaunchObserver {
 public:
  const std::vector<int>& node_launches() const { return node_launches_; }

  void before(int /*launch*/, Stream /*stream*/) override {}
  void after(int launch, Stream stream) override {
    for (CUgraphNode node : captured_nodes(stream)) {
      if (seen_.insert(node).second && does_work(node)) node_launches_.push_back(launch);
    }
  }

 private:
  static std::vector<CUgraphNode> captured_nodes(Stream stream) {
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    CUgraph graph = nullptr;
    size_t count = 0;
    check(driver().cuStreamGetCaptureInfo(stream, &status, nullptr, &graph, nullptr, nullptr, nullptr), "read a graph");
    if (status != CU_STREAM_CAPTURE_STATUS_ACTIVE) return {};  // spoilt, which record_run reports
    check(driver().cuGraphGetNodes(graph, nullptr, &count), "read a graph");
    std::vector<CUgraphNode> nodes(count);
    if (count != 0) check(driver().cuGraphGetNodes(graph, nodes.data(), &count), "read a graph");
    return nodes;
  }

  static bool does_work(CUgraphNode node) {
    CUgraphNodeType type = CU_GRAPH_NODE_TYPE_EMPTY;
    check(driver().cuGraphNodeGetType(node, &type), "read a graph");
    return type == CU_GRAPH_NODE_TYPE_KERNEL || type == CU_GRAPH_NODE_TYPE_MEMSET || type == CU_GRAPH_NODE_TYPE_MEMCPY;
  }

  std::unordered_set<CUgraphNode> seen_;
  std::vector<int> node_launches_;
};

// PyTorch's profiler gives CUPTI a clock that doesn't count nanoseconds, and may leave it there.
void check_clock(const std::vector<Replay>& replays, const std::vector<double>& event_times) {
  double by_cupti = 0;
  double by_events = 0;
  for (size_t i = 0; i < replays.size(); ++i) {
    by_cupti += std::ranges::max(replays[i], {}, &Activity::end).end - replays[i].front().start;
    by_events += event_times[i];
  }
  if (by_cupti > 1.2 * by_events) fail("its clock runs {:.2f} times as fast as the device's", by_cupti / by_events);
}

Trace interpret(const TimedRun& run, std::span<const DeviceRecord> records, const std::vector<int>& node_launches,
                const std::vector<double>& event_times) {
  if (node_launches.empty()) fail("the run gave it no kernel to record");
  Attribution found = attribute(records, node_launches, 2 * static_cast<int>(event_times.size()));
  Trace trace;
  // The first replay of each sample finds the device idle, and may run ahead of the host that is launching it.
  for (size_t i = 1; i < found.replays.size(); i += 2) trace.replays.push_back(std::move(found.replays[i]));
  check_clock(trace.replays, event_times);
  for (size_t node = 0; node < node_launches.size(); ++node) {
    const int launch = node_launches[node];
    DeviceKernel& kernel = found.kernels[node];
    const auto* call = std::get_if<KernelCall>(&run.bucket().launches[launch].call);
    if (call != nullptr && kernel.name != run.plan().kernels[call->kernel].symbol) {
      fail("its records are out of order: launch {} would be the kernel {}", launch, kernel.name);
    }
    if (kernel.name.starts_with("_Z")) kernel.name = boost::core::demangle(kernel.name.c_str());
    trace.kernels[launch].push_back(std::move(kernel));
  }
  return trace;
}

}  // namespace

std::optional<Trace> trace_with_cupti(TimedRun& run, std::string& why_not) {
  const ContextScope scope(context_of(run.device()));
  // Only CUPTI's own failures are a reason to try events. The model's go to the caller.
  const auto succeeds = [&](const auto& action) {
    try {
      action();
      return true;
    } catch (const InternalError&) {
      throw;
    } catch (const Error& error) {
      why_not = error.what();
      return false;
    }
  };

  // Before the graph is built, since that is when CUPTI prepares its nodes.
  std::optional<CuptiSession> session;
  if (!succeeds([&] { session.emplace(); })) return std::nullopt;
  NodeCounter counter;
  const std::unique_ptr<Recording> recording = record_run(run, counter);
  std::vector<double> event_times;
  run.sample([&](Stream stream) { recording->replay(stream); },
             [&](double microseconds) { event_times.push_back(microseconds); });
  drain(run.device());

  std::optional<Trace> trace;
  succeeds([&] { trace = interpret(run, session->finish(), counter.node_launches(), event_times); });
  return trace;
}

}  // namespace braze::cuda
