// The regions of each shape bucket, and the problems that they pose the tuner.
#pragma once

#include <span>
#include <vector>

#include "braze/compiler/dump.h"
#include "braze/fusion/fusion.h"
#include "braze/tuner/tuner.h"

namespace braze {

// One bucket's launches, before their kernels are chosen.
struct BucketRegions {
  FusedGraph fused;
  std::vector<size_t> problems;  // for each region
};

std::vector<BucketRegions> regions_by_bucket(const Graph& graph, const FusedGraph& fused, const EntryPoint& entry,
                                             Fusion fusion, const Target& target, Dump& dump);

// A bucket's regions that do the same work share a problem, so 24 layers cost what one does.
std::vector<Problem> pose_problems(const EntryPoint& entry, std::span<const SymbolValues> preferred,
                                   std::vector<BucketRegions>& buckets);

}  // namespace braze
