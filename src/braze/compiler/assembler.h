// Turns regions and the candidates chosen for them into a Plan.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "braze/fusion/fusion.h"
#include "braze/tuner/tuner.h"

namespace braze {

class Assembler {
 public:
  explicit Assembler(Plan& plan) : plan_(plan) {}

  // It has no buckets yet. Call it once, before `fill`.
  EntryPoint& add_entry_point(std::string name, const Graph& graph, const FusedGraph& fused);

  // `regions` are the fused graph's, or horizontal fusions of them. `choices` has one for each, and must outlive this.
  void fill(Bucket& bucket, std::span<const BoundRegion> regions, std::span<const Choice* const> choices);

  // For each of the plan's kernels, whose images are left empty, and for each of its weights.
  const std::vector<const KernelSource*>& kernel_sources() const { return sources_; }
  const std::vector<ConstantPtr>& weights() const { return weights_; }

 private:
  Buffer buffer_for(const Graph& graph, const Storage& storage);
  int kernel_for(const KernelSource& source);

  Plan& plan_;
  std::vector<Buffer> buffers_;  // one for each storage
  std::vector<const KernelSource*> sources_;
  std::map<std::string_view, int> kernel_ids_;
  std::vector<ConstantPtr> weights_;
  std::map<const Constant*, int> weight_ids_;
};

}  // namespace braze
