// A graph, run on many batches a few nodes at a time, so that only those nodes' weights are ever in memory.
#pragma once

#include <map>
#include <memory>

#include "braze/compiler/calibration/local_device.h"

namespace braze {

// A copy goes on from the same point by itself, and shares what has been computed.
class StagedRun {
 public:
  // The graph has been through the passes that fusion needs, and no weight is packed. All three must outlive it.
  StagedRun(const Graph& graph, std::span<const Batch> batches, LocalDevice& device);

  // The value for each batch. It runs only what that needs, and keeps what later nodes will.
  std::vector<Tensor> at(ValueId value);
  // The same as one matrix, whose rows have `width` elements.
  Tensor rows_at(ValueId value, int64_t width) { return stacked_rows(at(value), width); }

  // For a matmul that hasn't run yet. `weight` is [N, K], of its left operand's type.
  void replace_weight(ValueId matmul, ConstantPtr weight) { weights_[matmul] = std::move(weight); }

 private:
  std::vector<ValueId> nodes_for(ValueId value) const;
  bool is_needed(ValueId value) const;
  std::vector<Tensor> run_stage(ValueId value);

  const Graph& graph_;
  std::span<const Batch> batches_;
  LocalDevice& device_;
  std::shared_ptr<const std::vector<std::vector<ValueId>>> users_;
  std::vector<bool> ends_layer_;
  std::vector<bool> has_run_;
  std::map<ValueId, std::vector<Tensor>> held_;
  std::map<ValueId, ConstantPtr> weights_;
};

}  // namespace braze
