// One run of an artifact on its own device, with a copy of every tensor that passes from one region to another.
#pragma once

#include <span>
#include <vector>

#include "braze/runtime/model.h"

namespace braze {

// The launches of one region. What they pass among themselves is a kernel's own matter: partial sums, dense weights.
struct ObservedRegion {
  std::vector<int> nodes;  // in Plan::source_nodes, sorted
  std::vector<int> reads;  // in Bucket::buffers
};

struct StoredTensor {
  int buffer = 0;
  int launch = 0;
  size_t region = 0;
  Tensor values;
};

struct ObservedRun {
  const Bucket& bucket;
  std::vector<ObservedRegion> regions;
  std::vector<StoredTensor> tensors;  // in the order that they are written

  // The region's nodes, and those of the regions that store its operands. Sorted.
  std::vector<int> nodes_with_producers(const ObservedRegion& region) const;
};

// The inputs must have the model's types. A language model's are those of `steps_of`.
ObservedRun observe_run(const Model& model, std::span<const Tensor> inputs);

}  // namespace braze
