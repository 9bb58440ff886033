// A graph, run on many batches a few nodes at a time, so that only those nodes' weights are ever in memory.
#pragma once

#include <map>
#include <memory>

#include "braze/compiler/calibration/local_device.h"

namespace braze {

// The elements of all that StagedRun::at gave, as one matrix.
DeviceTensor as_rows(std::span<const DeviceTensor> batches, int64_t width);

// A copy goes on from the same point by itself, and shares what has been computed. That stays on the device.
class StagedRun {
 public:
  // The graph has been through the passes that fusion needs, and no weight is packed. All three must outlive it.
  StagedRun(const Graph& graph, std::span<const Batch> batches, LocalDevice& device);

  const Graph& graph() const { return graph_; }
  LocalDevice& device() const { return device_; }

  // The value for each batch. It runs only what that needs, and keeps what later nodes will.
  std::vector<DeviceTensor> at(ValueId value);
  // The same as one matrix, whose rows have `width` elements.
  DeviceTensor rows_at(ValueId value, int64_t width) { return as_rows(at(value), width); }
  Tensor rows_on_host(ValueId value, int64_t width) { return device_.download(rows_at(value, width)); }

  // For a matmul that hasn't run yet. `weight` is [N, K], of its left operand's type.
  void replace_weight(ValueId matmul, ConstantPtr weight) { weights_[matmul] = std::move(weight); }

 private:
  std::vector<ValueId> nodes_for(ValueId value) const;
  bool is_needed(ValueId value) const;
  std::vector<DeviceTensor> run_stage(ValueId value);

  const Graph& graph_;
  std::span<const Batch> batches_;
  LocalDevice& device_;
  std::vector<std::vector<DeviceTensor>> inputs_;  // each batch's
  std::shared_ptr<const std::vector<std::vector<ValueId>>> users_;
  std::vector<bool> ends_layer_;
  std::vector<bool> has_run_;
  std::map<ValueId, std::vector<DeviceTensor>> held_;
  std::map<ValueId, ConstantPtr> weights_;
};

}  // namespace braze
