// One line of execution of a model, with its own arena and stream.
#pragma once

#include <list>
#include <memory>
#include <span>
#include <vector>

#include "braze/runtime/kv_cache.h"
#include "braze/runtime/schedule.h"
#include "braze/support/tensor.h"

namespace braze {

// A dense, row-major tensor that the caller owns.
struct TensorView {
  void* data = nullptr;
  DType dtype = DType::kF32;
  std::span<const int64_t> extents;
};

std::vector<TensorView> views_of(const std::vector<Tensor>& tensors);

// For one thread at a time. Its runs happen in order, even on different streams. Once it has seen a shape, running that
// shape again allocates nothing. Tensors are in the model's order.
class Context {
 public:
  // An entry point that has state runs on `cache`. One of format 1 can do without, and then has a cache of its own.
  Context(std::shared_ptr<const Executable> executable, const EntryPoint& entry,
          std::shared_ptr<const KvCache> cache = nullptr);
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;

  // Runs on host tensors, and waits. An input of another type is converted if that changes no value.
  std::vector<Tensor> run(std::span<const Tensor> inputs);

  // Starts a run on tensors in the device's memory, which must have the model's types, and of which no output may
  // overlap another tensor. If `stream` is capturing, its graph gets an arena of its own, and keeps that and the model
  // alive: it can be launched at any time, whatever becomes of this context.
  void enqueue(std::span<const TensorView> inputs, std::span<const TensorView> outputs, Stream stream);

  // Waits for the runs enqueued, then calls check_faults. It doesn't wait for launches of the caller's own graphs.
  void synchronize();

  // Fails if a run that has ended met an index out of range. That run's outputs are wrong, but the context is sound.
  void check_faults();

  // Shows the launches of later runs to `observer`, until it is set to null.
  void set_observer(LaunchObserver* observer) { observer_ = observer; }

  // For tests: waits, then fills the arena with NaNs, so that a launch that reads before its producer has written
  // shows.
  void poison_arena();

  Stream own_stream() const { return queue_->own_stream(); }
  const LaunchCounters& counters() const { return counters_; }

 private:
  // The arena, then copies of any tensors that kernels can't use where they are.
  struct Workspace {
    Memory memory;
    int64_t bytes = 0;
    uint64_t capture_id = 0;
  };

  Schedule& schedule_for(std::span<const TensorView> inputs);
  void submit(Schedule& schedule, std::span<const TensorView> inputs, std::span<const TensorView> outputs, bool on_host,
              Stream stream);
  std::byte* reserve(int64_t bytes);
  std::byte* reserve_for_capture(int64_t bytes);
  std::span<Fault> faults() const;

  std::shared_ptr<const Executable> executable_;
  const EntryPoint& entry_;
  std::shared_ptr<const KvCache> cache_;  // null if there is no state
  std::list<Schedule> schedules_;         // the latest used first
  Memory faults_;
  Workspace workspace_;
  Workspace captured_;  // of the latest capture, which owns it
  std::vector<std::byte*> addresses_;
  LaunchCounters counters_;
  LaunchObserver* observer_ = nullptr;
  // A fault doesn't say which run it is from, so the symbols are known only if the suspects all have one shape.
  const Schedule* suspect_ = nullptr;
  bool has_many_suspects_ = false;
  // Last, so that it waits for the device before anything above is freed.
  std::unique_ptr<Queue> queue_;
};

}  // namespace braze
