#include "braze/backends/native/native.h"

#include <algorithm>

#include "braze/backends/codegen/functors.h"
#include "braze/backends/codegen/program_printer.h"

namespace braze {

KernelCall native_call(const LaunchConfig& launch, KernelCall call) {
  BRAZE_ASSERT(std::ssize(call.tensor_maps) == launch.tensor_maps);
  BRAZE_ASSERT(call.early_reads.empty() || launch.defers_pdl_wait);
  call.threads = launch.threads;
  call.cluster = launch.cluster;
  call.scratch_bytes = static_cast<int64_t>(launch.smem_bytes);
  call.uses_pdl = true;
  return call;
}

PlannedLaunch native_launch(const KernelWriter& writer, const NativeConfig& config, KernelCall call) {
  return writer.finish(ToolchainKind::kNvrtc, config.text, native_call(config.launch, std::move(call)));
}

Candidate native_candidate(const KernelWriter& writer, const NativeConfig& config, const std::string& variant,
                           KernelCall call, double estimate_us) {
  const std::string skeleton = config.text.skeleton.name;
  return {.name = variant.empty() ? skeleton : skeleton + " " + variant,
          .launches = {native_launch(writer, config, std::move(call))},
          .estimate_us = estimate_us};
}

double occupancy(const Workload& workload, Dim blocks, double per_sm) {
  return std::min(1.0, std::max(workload(blocks), 1.0) / (workload.target.sm_count * per_sm));
}

int64_t smem_budget(const Target& target, int blocks_per_sm) {
  return blocks_per_sm > 1 ? target.shared_memory_bytes / 2 - kBlockOverheadBytes : target.shared_memory_bytes;
}

int least_smem_bytes(const Target& target, int blocks_per_sm) {
  return blocks_per_sm > 1 ? 0 : static_cast<int>(target.shared_memory_bytes / 2);
}

Candidate native_pointwise(const Region& region, const Workload& workload) {
  constexpr int kThreads = 256;
  KernelWriter writer(region);
  const int lanes = widest_vector(region.body, region.domain[0]);
  write_pointwise(writer, lanes);
  return native_candidate(writer, PointwiseConfig{kThreads}, "",
                          {.blocks = ceil_div(region.domain[0], int64_t{kThreads} * lanes)},
                          workload.estimate_us(region.bytes(), 0.85));
}

std::vector<Candidate> propose_native(const Region& region, const Workload& workload) {
  if (region.is<Pointwise>()) return {native_pointwise(region, workload)};
  if (region.is<Reduce>()) return native_reductions(region, workload);
  if (region.is<Scan>()) return {native_scan(region, workload)};
  if (region.is<HorizontalFusion>()) return {native_horizontal(region, workload)};
  if (region.is<MatMul>()) return native_matmuls(region, workload);
  return native_attentions(region, workload);
}

}  // namespace braze
