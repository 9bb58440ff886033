// This machine's processor, on which the compiler runs models and parts of them for its own ends.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "braze/compiler/settings.h"
#include "braze/runtime/model.h"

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
  bool is_gpu() const { return settings_.target.is_gpu(); }
  int threads() const { return settings_.jobs; }
  // What large f32 products come to, for saying how long work will take.
  double flops() const;
  double host_flops() const;

  // `graph` is ready for fusion.
  Model load(const Graph& graph, std::optional<LanguageModel> language_model = {});
  // The outputs for each batch. Graphs with the same nodes are compiled once, so their weights should be inputs.
  std::vector<Batch> run(const Graph& graph, std::span<const Batch> batches);

 private:
  int ordinal_;
  Cache& cache_;
  std::string name_;
  CompileOptions options_;
  Settings settings_;
  std::vector<std::pair<Graph, Model>> compiled_;
};

}  // namespace braze
