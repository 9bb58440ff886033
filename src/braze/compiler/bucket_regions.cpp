#include "braze/compiler/bucket_regions.h"

#include <map>

#include "braze/compiler/buckets.h"
#include "braze/fusion/work_key.h"
#include "braze/plan/language_model.h"
#include "braze/runtime/signature.h"

namespace braze {

std::vector<BucketRegions> regions_by_bucket(const Graph& graph, const FusedGraph& fused, const EntryPoint& entry,
                                             Fusion fusion, const Target& target, Dump& dump) {
  if (fusion == Fusion::kNone) return std::vector<BucketRegions>(entry.buckets.size(), {fused});
  FusedGraph paired = pair_columns(graph, fused);
  dump.stage("pairs", paired);
  if (target.is_gpu() && entry.name == kForwardEntry) {
    paired = add_head_norms(graph, std::move(paired));
    dump.stage("head_norms", paired);
  }
  std::vector<BucketRegions> buckets;
  for (const Bucket& bucket : entry.buckets) {
    FusedGraph regions = paired;
    // The last bucket has no limit of its own, and is the only one of a model with fixed shapes.
    if (target.is_gpu() && bucket.max_rows.value_or(entry.rows.bounds().max) <= kMostPrologueRows) {
      regions = add_prologues(graph, std::move(regions), entry.rows);
      dump.stage(fmt::format("prologues_of_bucket_{}", buckets.size()), regions);
    }
    if (fusion == Fusion::kAll) {
      regions = fuse_horizontally(graph, regions, bucket.typical);
      dump.stage(fmt::format("packs_of_bucket_{}", buckets.size()), regions);
    }
    buckets.push_back({std::move(regions)});
  }
  return buckets;
}

std::vector<Problem> pose_problems(const EntryPoint& entry, std::span<const SymbolValues> preferred,
                                   std::vector<BucketRegions>& buckets) {
  const std::vector<std::vector<SymbolValues>> lesser = lesser_shapes(entry, preferred);
  std::vector<Problem> problems;
  for (size_t i = 0; i < buckets.size(); ++i) {
    const SymbolValues& typical = entry.buckets[i].typical;
    std::string why_unmeasurable;
    try {
      bind_symbols(entry, typical);
    } catch (const Error&) {
      // Kernels rely on the model's checks, and may read out of bounds at a shape that fails one.
      why_unmeasurable = "the model can't take the bucket's typical shape. Give one that it takes with --opt-shape";
    }
    std::map<std::string, size_t> ids;
    for (const BoundRegion& bound : buckets[i].fused.regions) {
      const auto [id, is_new] = ids.try_emplace(work_key(bound.region), problems.size());
      if (is_new) problems.push_back({&bound.region, typical, why_unmeasurable, 0, lesser[i]});
      ++problems[id->second].uses;
      buckets[i].problems.push_back(id->second);
    }
  }
  return problems;
}

}  // namespace braze
