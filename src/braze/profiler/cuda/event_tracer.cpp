#include <algorithm>

#include "braze/profiler/tracers.h"
#include "braze/runtime/cuda/cuda_device.h"

namespace braze::cuda {
namespace {

// An event before the first launch, and one after each.
class EventFence final : public LaunchObserver {
 public:
  explicit EventFence(CUcontext context) : context_(context) {}

  void before(int /*launch*/, Stream stream) override {
    if (events_.empty()) add_event(stream);
  }
  void after(int launch, Stream stream) override {
    launches_.push_back(launch);
    add_event(stream);
  }

  // External, since an ordinary event in a capture is only an edge of the graph, and has no time.
  void add_event(Stream stream) {
    CUevent event = nullptr;
    check(driver().cuEventCreate(&event, CU_EVENT_DEFAULT), "create an event");
    events_.push_back(own(event, context_, driver().cuEventDestroy));
    check(driver().cuEventRecordWithFlags(event, stream, CU_EVENT_RECORD_EXTERNAL), "record an event");
  }

  // The latest replay. The events past the last launch's have nothing between them.
  Replay read() const {
    const ContextScope scope(context_);
    const double empty = time_of(events_.size() - 1) - time_of(launches_.size());
    const double cost = std::max(empty, 0.0) / static_cast<double>(events_.size() - 1 - launches_.size());
    Replay replay;
    double start = 0;
    for (size_t i = 0; i < launches_.size(); ++i) {
      const double end = std::max(time_of(i + 1), start);
      replay.push_back({launches_[i], std::min(start + cost, end), end});
      start = end;
    }
    return replay;
  }

 private:
  double time_of(size_t event) const {
    float milliseconds = 0;
    check(driver().cuEventElapsedTime(&milliseconds, events_.front().get(), events_[event].get()), "read a timer");
    return milliseconds * 1e3;
  }

  CUcontext context_;
  std::vector<Owned<CUevent>> events_;
  std::vector<int> launches_;
};

}  // namespace

Trace trace_with_events(TimedRun& run) {
  constexpr int kEmptyIntervals = 8;
  EventFence fence(context_of(run.device()));
  const std::unique_ptr<Recording> recording = record_run(run, fence, [&](Stream stream) {
    for (int i = 0; i < kEmptyIntervals; ++i) fence.add_event(stream);
  });
  Trace trace;
  run.sample([&](Stream stream) { recording->replay(stream); },
             [&](double /*microseconds*/) { trace.replays.push_back(fence.read()); });
  return trace;
}

}  // namespace braze::cuda
