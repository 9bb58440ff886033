#include "braze/runtime/cuda/queue.h"

#include <exception>
#include <mutex>
#include <optional>
#include <vector>

#include "braze/runtime/cuda/graph.h"
#include "braze/support/locks.h"

namespace braze::cuda {
namespace {

using Resource = std::shared_ptr<const void>;

struct Released {
  ForkSafeMutex mutex;
  std::vector<Resource> resources;
};

// Never destroyed, since the driver's thread may still call while the process exits.
Released& released() {
  static auto* const list = new Released;
  return *list;
}

void release_later(void* attached) {
  const std::unique_ptr<Resource> resource(static_cast<Resource*>(attached));
  const std::lock_guard lock(released().mutex);
  released().resources.push_back(std::move(*resource));
}

std::exception_ptr attempt(const Queue::Work& work, Stream stream) {
  try {
    work(stream);
    return nullptr;
  } catch (...) {
    return std::current_exception();
  }
}

class EventFence final : public Fence {
 public:
  EventFence(CUcontext context, Owned<CUevent> event) : context_(context), event_(std::move(event)) {}
  void set(Stream stream) override { check(driver().cuEventRecord(event_.get(), stream), "record an event"); }
  void wait() override {
    const ContextScope scope(context_);
    check(driver().cuEventSynchronize(event_.get()), "run the model");
  }

 private:
  CUcontext context_;
  Owned<CUevent> event_;
};

class CudaQueue final : public Queue {
 public:
  explicit CudaQueue(CUcontext context)
      : context_(context),
        stream_(make_stream()),
        recording_stream_(make_stream()),
        last_work_(make_event(CU_EVENT_DISABLE_TIMING)),
        last_captured_work_(make_event(CU_EVENT_DISABLE_TIMING)) {}

  ~CudaQueue() override {
    const ContextScope scope(context_);
    driver().cuEventSynchronize(last_work_.get());
    free_what_graphs_released();
  }

  Stream own_stream() const override { return stream_.get(); }

  void submit(Stream stream, const Work& work) override {
    const ContextScope scope(context_);
    CUevent marker = follow_earlier_work(stream);
    // Freeing may wait for the whole device, which is best not done in the middle of a capture.
    if (capture_ == 0) free_what_graphs_released();
    const std::exception_ptr failure = attempt(work, stream);
    // Now rather than when another stream comes, since the caller may have destroyed this one by then.
    const CUresult marked = driver().cuEventRecord(marker, stream);
    if (failure) std::rethrow_exception(failure);
    check(marked, "record an event");
    if (capture_ != 0) last_capture_ = capture_;
  }

  void synchronize() override {
    const ContextScope scope(context_);
    check(driver().cuEventSynchronize(last_work_.get()), "run the model");
  }

  std::unique_ptr<Fence> make_fence() override {
    const ContextScope scope(context_);
    return std::make_unique<EventFence>(context_, make_event(CU_EVENT_DISABLE_TIMING));
  }

  void copy(void* to, const void* from, int64_t bytes, Direction direction, Stream stream) override {
    if (bytes == 0) return;
    const auto size = static_cast<size_t>(bytes);
    switch (direction) {
      case Direction::kToDevice:
        return check(driver().cuMemcpyHtoDAsync(device_pointer(to), from, size, stream), "copy to the GPU");
      case Direction::kToHost:
        return check(driver().cuMemcpyDtoHAsync(to, device_pointer(from), size, stream), "copy from the GPU");
      case Direction::kWithinDevice:
        return check(driver().cuMemcpyDtoDAsync(device_pointer(to), device_pointer(from), size, stream),
                     "copy on the GPU");
    }
  }

  uint64_t capture_id() const override { return capture_; }

  void attach_to_capture(Resource resource) override {
    auto attached = std::make_unique<Resource>(std::move(resource));
    CUuserObject object = nullptr;
    check(driver().cuUserObjectCreate(&object, attached.get(), release_later, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC),
          "attach memory to a graph");
    attached.release();  // NOLINT(bugprone-unused-return-value): the user object owns it now
    check(driver().cuGraphRetainUserObject(capture_graph_, object, 1, CU_GRAPH_USER_OBJECT_MOVE),
          "attach memory to a graph");
  }

  // On a stream of its own: the legacy stream can't capture, and other threads may be using the caller's.
  std::unique_ptr<Recording> record(const Work& work) override {
    const ContextScope scope(context_);
    check(driver().cuStreamBeginCapture(recording_stream_.get(), CU_STREAM_CAPTURE_MODE_RELAXED), "begin a graph");
    const std::exception_ptr failure = attempt(work, recording_stream_.get());
    CUgraph captured = nullptr;
    const CUresult ended = driver().cuStreamEndCapture(recording_stream_.get(), &captured);
    Owned<CUgraph> graph = own(captured, context_, driver().cuGraphDestroy);
    if (ended == CUDA_ERROR_STREAM_CAPTURE_INVALIDATED) return nullptr;
    if (failure) std::rethrow_exception(failure);
    check(ended, "end a graph");
    return std::make_unique<Graph>(std::move(graph), context_);
  }

  double time(const Work& work) override {
    const ContextScope scope(context_);
    const Owned<CUevent> start = make_event(CU_EVENT_DEFAULT);
    const Owned<CUevent> end = make_event(CU_EVENT_DEFAULT);
    submit(own_stream(), [&](Stream stream) {
      work(stream);
      check(driver().cuEventRecord(start.get(), stream), "record an event");
      work(stream);
      check(driver().cuEventRecord(end.get(), stream), "record an event");
    });
    synchronize();
    float milliseconds = 0;
    check(driver().cuEventElapsedTime(&milliseconds, start.get(), end.get()), "read a timer");
    return milliseconds * 1e3;
  }

 private:
  Owned<CUstream> make_stream() const {
    CUstream stream = nullptr;
    check(driver().cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), "create a stream");
    return own(stream, context_, driver().cuStreamDestroy);
  }

  Owned<CUevent> make_event(unsigned flags) const {
    CUevent event = nullptr;
    check(driver().cuEventCreate(&event, flags), "create an event");
    return own(event, context_, driver().cuEventDestroy);
  }

  // Makes `stream` wait where it must, and returns the event that is to mark the new work's end. An event can't link
  // a capture with anything outside it, hence the two.
  CUevent follow_earlier_work(Stream stream) {
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    cuuint64_t id = 0;
    check(driver().cuStreamGetCaptureInfo(stream, &status, &id, &capture_graph_, nullptr, nullptr, nullptr),
          "use the stream");
    if (status == CU_STREAM_CAPTURE_STATUS_INVALIDATED) check(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "use the stream");
    capture_ = status == CU_STREAM_CAPTURE_STATUS_ACTIVE ? id + 1 : 0;
    if (capture_ != 0) {
      if (capture_ == last_capture_ && stream != last_captured_stream_) wait(stream, last_captured_work_.get());
      last_captured_stream_ = stream;
      return last_captured_work_.get();
    }
    // By id, since a handle may be reused, and the per-thread stream's is the same on every thread.
    unsigned long long stream_id = 0;
    check(driver().cuStreamGetId(stream, &stream_id), "use the stream");
    if (last_stream_id_ && stream_id != *last_stream_id_) wait(stream, last_work_.get());
    last_stream_id_ = stream_id;
    return last_work_.get();
  }

  static void wait(Stream stream, CUevent event) {
    check(driver().cuStreamWaitEvent(stream, event, CU_EVENT_WAIT_DEFAULT), "order two streams");
  }

  CUcontext context_;
  Owned<CUstream> stream_;
  Owned<CUstream> recording_stream_;

  Owned<CUevent> last_work_;
  std::optional<unsigned long long> last_stream_id_;

  Owned<CUevent> last_captured_work_;
  uint64_t last_capture_ = 0;
  Stream last_captured_stream_ = nullptr;

  // Of the work being submitted.
  uint64_t capture_ = 0;
  CUgraph capture_graph_ = nullptr;
};

}  // namespace

std::unique_ptr<Queue> make_queue(CUcontext context) {
  const ContextScope scope(context);
  return std::make_unique<CudaQueue>(context);
}

void free_what_graphs_released() {
  std::vector<Resource> freed_after_unlocking;
  const std::lock_guard lock(released().mutex);
  freed_after_unlocking.swap(released().resources);
}

}  // namespace braze::cuda
