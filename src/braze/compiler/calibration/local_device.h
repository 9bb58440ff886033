// This machine's processor, on which the compiler runs models and parts of them for its own ends.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "braze/compiler/calibration/device_tensor.h"
#include "braze/compiler/settings.h"
#include "braze/runtime/model.h"
#include "braze/support/parallel.h"

namespace braze {

// One set of a graph's inputs, in their order.
using Batch = std::vector<Tensor>;

// For steps whose block tables name each page once, from 0 up. Null if the model's entry point is no step.
std::shared_ptr<const KvCache> cache_for_steps(const Model& model, std::span<const Batch> batches);

// It chooses kernels by estimate, so its results are the same from run to run.
class LocalDevice {
 public:
  using GpuTest = std::function<bool(const Target&)>;
  // The CPU, unless that GPU is there and `suits`.
  LocalDevice(const GpuTest& suits, int ordinal, int threads, Cache& cache);

  const std::string& name() const { return name_; }
  const Target& target() const { return settings_.target; }
  bool is_gpu() const { return target().is_gpu(); }
  int threads() const { return settings_.jobs; }
  ThreadPool& pool() { return pool_; }
  // What large f32 products come to, for saying how long work will take.
  double flops() const;
  double host_flops() const;

  // `graph` is ready for fusion.
  Model load(const Graph& graph, std::optional<LanguageModel> language_model = {});
  // The same, but graphs with the same nodes are compiled once, so their weights should be inputs.
  // With `takes_any_size`, no size is typical of it.
  Model compiled(const Graph& graph, bool takes_any_size);

  DeviceTensor allocate(DType dtype, Extents extents);
  DeviceTensor zeros(Extents extents);  // f32
  // On the CPU these two share the bytes.
  DeviceTensor upload(const Tensor& tensor);
  Tensor download(const DeviceTensor& tensor);
  void upload(const Tensor& from, const DeviceTensor& to);
  // Pinned memory, which copies are fastest with. It lasts until the next call, or the next upload of a Tensor.
  std::byte* staging(int64_t bytes);
  void upload(const void* from, const DeviceTensor& to);
  void download(const DeviceTensor& from, void* to);

 private:
  Model load(const Graph& graph, Plan plan, const Settings& settings);
  Device& processor();
  void copy(void* to, const void* from, int64_t bytes, Queue::Direction direction);

  int ordinal_;
  Cache& cache_;
  std::string name_;
  CompileOptions options_;
  Settings settings_;
  ThreadPool pool_;
  Device* processor_ = nullptr;
  std::unique_ptr<Queue> queue_;
  Memory staging_;
  int64_t staging_bytes_ = 0;
  std::vector<std::pair<Graph, Model>> compiled_;
};

// A graph, ready to run on a device's tensors. It holds the memory of its intermediates.
class DeviceFunction {
 public:
  // For any sizes.
  DeviceFunction(LocalDevice& device, const Graph& graph) : DeviceFunction(device, device.compiled(graph, true), {}) {}
  // For part of a model, on inputs that start with those of one of the batches.
  DeviceFunction(LocalDevice& device, const Graph& graph, std::span<const Batch> batches)
      : DeviceFunction(device, device.compiled(graph, false), batches) {}

  std::vector<Extents> output_extents(const std::vector<DeviceTensor>& inputs) const;
  // Each waits for the run.
  void run(const std::vector<DeviceTensor>& inputs, const std::vector<DeviceTensor>& outputs);
  std::vector<DeviceTensor> run(const std::vector<DeviceTensor>& inputs);

 private:
  DeviceFunction(LocalDevice& device, Model model, std::span<const Batch> batches);

  LocalDevice& device_;
  Model model_;
  Context context_;
};

}  // namespace braze
