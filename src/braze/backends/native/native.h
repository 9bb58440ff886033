// The native backend's candidates, by anchor. Each is a config of a skeleton in kernels/.
#pragma once

#include <string>
#include <vector>

#include "braze/backends/codegen/kernel_writer.h"
#include "braze/backends/native/kernels/common/configs.h"

namespace braze {

// The shared memory that CUDA takes for each block.
constexpr int64_t kBlockOverheadBytes = 1024;

// Any native skeleton's config.
struct NativeConfig {
  template <class Config>
  NativeConfig(const Config& config) : text(config), launch(config.launch()) {}

  ConfigText text;
  LaunchConfig launch;
};

// `call` has what depends on the region: the grid, the tensor maps and the early reads. The config gives the rest.
KernelCall native_call(const LaunchConfig& launch, KernelCall call);
PlannedLaunch native_launch(const KernelWriter& writer, const NativeConfig& config, KernelCall call);
Candidate native_candidate(const KernelWriter& writer, const NativeConfig& config, const std::string& variant,
                           KernelCall call, double estimate_us);

// How much of the card `blocks` blocks keep busy, if it runs `per_sm` of them at once on each SM.
double occupancy(const Workload& workload, Dim blocks, double per_sm);

// The most shared memory that a block can have, if one or two are to fit on an SM.
int64_t smem_budget(const Target& target, int blocks_per_sm);
// The least, if no more are to. With PDL a launch puts its blocks wherever there is room, and two on one SM would leave
// another idle.
int least_smem_bytes(const Target& target, int blocks_per_sm);

// Whether a step along the rows moves less far in memory than a step along a row, for the loads that take both.
bool results_are_neighbours(const Region& region, const Workload& workload);

Candidate native_pointwise(const Region& region, const Workload& workload);
std::vector<Candidate> native_reductions(const Region& region, const Workload& workload);
Candidate native_scan(const Region& region, const Workload& workload);
Candidate native_horizontal(const Region& region, const Workload& workload);
std::vector<Candidate> native_matmuls(const Region& region, const Workload& workload);
std::vector<Candidate> native_attentions(const Region& region, const Workload& workload);

}  // namespace braze
