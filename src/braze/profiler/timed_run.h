// A model with its inputs and outputs on the device, ready to run over and over. Benchmarks and profiles both time it.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "braze/profiler/timed_inputs.h"
#include "braze/runtime/model.h"
#include "braze/runtime/timing.h"

namespace braze {

class TimedRun {
 public:
  static constexpr double kBudgetSeconds = 0.5;

  // Runs once, and so fails on inputs that the model can't take.
  TimedRun(const Model& model, const TimedInputs& timed);

  Device& device() const { return model_.device(); }
  const Plan& plan() const { return model_.artifact().plan(); }
  const SymbolValues& symbols() const { return symbols_; }
  const Bucket& bucket() const;
  // Those that have work to do at this shape.
  int64_t launches() const { return launches_; }
  Queue& queue() const { return *queue_; }

  // From within work that queue() runs or records.
  void enqueue(Stream stream, LaunchObserver* observer = nullptr);

  // With nothing observing it.
  Timing time();
  // Runs `work` at the pace of time(), and for as long, so that a GPU throttles as much. Each sample runs it twice,
  // waits, and calls `on_sample` with the microseconds of the second.
  void sample(const Queue::Work& work, const std::function<void(double)>& on_sample);

 private:
  Tensor place(const Tensor& tensor);  // a copy in the device's memory

  Model model_;
  const EntryPoint& entry_;
  SymbolValues symbols_;
  int64_t launches_ = 0;
  std::vector<Tensor> device_inputs_;
  std::vector<Tensor> device_outputs_;
  std::vector<TensorView> inputs_;
  std::vector<TensorView> outputs_;
  // Last, so that they wait for the device before anything above is freed.
  std::unique_ptr<Context> context_;
  std::unique_ptr<Queue> queue_;
};

// "NVIDIA H100 80GB HBM3", or "the CPU, 8 threads"
std::string device_name(const Device& device, int ordinal);

}  // namespace braze
