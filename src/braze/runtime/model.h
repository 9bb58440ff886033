// The runtime's public interface: an artifact, loaded on a device and ready to run.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "braze/runtime/context.h"

namespace braze {

struct NamedTensor {
  std::string name;
  Tensor tensor;
};

// Safe to use from any number of threads. Copies share the weights, and contexts keep them alive.
class Model {
 public:
  // `device` is a CUDA ordinal, and means nothing to a model for the CPU.
  static Model load(const std::string& path, int device = 0) { return Model(Artifact::open(path), device); }
  explicit Model(std::shared_ptr<const Artifact> artifact, int device = 0);

  const Artifact& artifact() const { return *executable_->artifact; }
  Device& device() const { return executable_->device; }
  const EntryPoint& entry_point() const { return artifact().plan().entry_points.front(); }
  const std::vector<Port>& inputs() const { return entry_point().inputs; }
  const std::vector<Port>& outputs() const { return entry_point().outputs; }

  // For the given dimensions, or for inputs of the given extents.
  std::vector<Extents> output_shapes(const SymbolValues& dimensions) const;
  std::vector<Extents> output_shapes(std::span<const Extents> inputs) const;

  std::unique_ptr<Context> make_context() const;

  // Context::run on a context that no other thread is using. The inputs may come in any order.
  std::vector<NamedTensor> run(std::span<const NamedTensor> inputs) const;

  // Context::enqueue on a context kept for `stream`. A bad index fails the next synchronize, or an enqueue on the same
  // stream that comes first.
  void enqueue(std::span<const TensorView> inputs, std::span<const TensorView> outputs, Stream stream) const;
  void synchronize() const;

 private:
  struct Contexts;
  std::shared_ptr<const Executable> executable_;
  std::shared_ptr<Contexts> contexts_;
};

}  // namespace braze
