#include "braze/tuner/lone_plan.h"

#include "braze/plan/schema.h"

namespace braze {
namespace {

Buffer::Space space_of(const RegionBuffer& buffer) {
  if (buffer.is_internal) return Buffer::Space::kArena;
  if (buffer.is_state) return Buffer::Space::kState;
  return buffer.is_written ? Buffer::Space::kOutput : buffer.is_weight ? Buffer::Space::kWeight : Buffer::Space::kInput;
}

}  // namespace

Plan lone_plan(const Region& region, const Candidate& candidate, const Workload& workload, KernelBuilder& builder) {
  Plan plan{.target = std::string(workload.target.name), .requirements = {.libraries = candidate.libraries}};
  EntryPoint& entry = plan.entry_points.emplace_back();
  for (const IndexSite& site : region.fault_sites) entry.fault_sites.push_back({.extent = site.extent});
  Bucket& bucket = entry.buckets.emplace_back();
  for (const RegionBuffer& buffer : region.buffers) bucket.buffers.push_back({space_of(buffer), 0, buffer.type});
  for (const TensorType& workspace : candidate.workspaces)
    bucket.buffers.push_back({Buffer::Space::kArena, 0, workspace});
  for (const PlannedLaunch& planned : candidate.launches) {
    Launch& launch = bucket.launches.emplace_back(
        Launch{.name = candidate.name + planned.suffix, .backend = candidate.backend, .call = planned.call});
    if (!planned.source) continue;
    *kernel_of(launch.call) = static_cast<int>(plan.kernels.size());
    plan.kernels.push_back({.name = builder.digest(*planned.source), .symbol = planned.source->symbol});
  }
  for_each_part<Dim>(entry, [&](Dim& dim) { dim = dim.evaluate(workload.symbols); });
  return plan;
}

std::vector<const KernelSource*> sources_of(const Candidate& candidate) {
  std::vector<const KernelSource*> sources;
  for (const PlannedLaunch& launch : candidate.launches) {
    if (launch.source) sources.push_back(&*launch.source);
  }
  return sources;
}

}  // namespace braze
