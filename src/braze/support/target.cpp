#include "braze/support/target.h"

#include <algorithm>
#include <array>

#include "braze/support/environment.h"
#include "braze/support/error.h"
#include "braze/support/text.h"

namespace braze {
namespace {

constexpr int64_t kKiB = 1024;
constexpr int64_t kMiB = kKiB * kKiB;

// Oldest first.
constexpr auto kTargets = std::to_array<Target>({
    {.name = "cpu", .sm_count = 8, .bytes_per_second = 40e9, .f32_flops = 400e9, .tensor_flops = 400e9},
    {.name = "sm_80",
     .compute_capability = 80,
     .shared_memory_bytes = 163 * kKiB,
     .cublaslt_workspace_bytes = 4 * kMiB,
     .flops_per_clock = {128, 64, 2048, 128},
     .sm_count = 108,  // an A100
     .bytes_per_second = 1.9e12,
     .f32_flops = 19.5e12,
     .tensor_flops = 312e12},
    {.name = "sm_86",
     .compute_capability = 86,
     .shared_memory_bytes = 99 * kKiB,
     .cublaslt_workspace_bytes = 4 * kMiB,
     .flops_per_clock = {256, 4, 1024, 4},
     .sm_count = 72,  // an A10
     .bytes_per_second = 0.6e12,
     .f32_flops = 31e12,
     .tensor_flops = 125e12},
    {.name = "sm_87",
     .compute_capability = 87,
     .is_tegra = true,
     .shared_memory_bytes = 163 * kKiB,
     .cublaslt_workspace_bytes = 4 * kMiB,
     .flops_per_clock = {256, 4, 2048, 4},
     .sm_count = 16,  // a Jetson AGX Orin
     .bytes_per_second = 0.2e12,
     .f32_flops = 5.3e12,
     .tensor_flops = 42e12},
    {.name = "sm_89",
     .compute_capability = 89,
     .shared_memory_bytes = 99 * kKiB,
     .has_fp8 = true,
     .cublaslt_workspace_bytes = 4 * kMiB,
     .flops_per_clock = {256, 4, 1024, 4},
     .sm_count = 142,  // an L40S
     .bytes_per_second = 0.86e12,
     .f32_flops = 91e12,
     .tensor_flops = 362e12},
    {.name = "sm_90",
     .compute_capability = 90,
     .arch_suffix = "a",
     .shared_memory_bytes = 227 * kKiB,
     .has_tma = true,
     .has_wgmma = true,
     .has_pdl = true,
     .has_clusters = true,
     .has_fp8 = true,
     .cublaslt_workspace_bytes = 32 * kMiB,
     .flops_per_clock = {256, 128, 4096, 256},
     .sm_count = 132,  // an H100
     .bytes_per_second = 3.35e12,
     .f32_flops = 67e12,
     .tensor_flops = 990e12},
    {.name = "sm_100",
     .compute_capability = 100,
     .shared_memory_bytes = 227 * kKiB,
     .has_tma = true,
     .has_pdl = true,
     .has_clusters = true,
     .has_fp8 = true,
     .cublaslt_workspace_bytes = 32 * kMiB,
     .flops_per_clock = {256, 128, 8192, 128},
     .sm_count = 148,  // a B200
     .bytes_per_second = 7.7e12,
     .f32_flops = 75e12,
     .tensor_flops = 2250e12},
    {.name = "sm_120",
     .compute_capability = 120,
     .shared_memory_bytes = 99 * kKiB,
     .has_tma = true,
     .has_pdl = true,
     .has_clusters = true,
     .has_fp8 = true,
     .cublaslt_workspace_bytes = 32 * kMiB,
     .flops_per_clock = {256, 4, 1024, 4},
     .sm_count = 170,  // a GeForce RTX 5090
     .bytes_per_second = 1.79e12,
     .f32_flops = 105e12,
     .tensor_flops = 210e12},
});

}  // namespace

// It runs on the later minor versions of its own major one.
bool Target::has_machine_code_for(int device_capability) const {
  if (!has_ptx()) return is_gpu() && device_capability == compute_capability;
  const auto* device = std::ranges::find(kTargets, device_capability, &Target::compute_capability);
  if (is_tegra || (device != kTargets.end() && device->is_tegra)) return device_capability == compute_capability;
  return device_capability / 10 == compute_capability / 10 && device_capability >= compute_capability;
}

bool Target::runs_on(int device_capability) const {
  return has_ptx() ? device_capability >= compute_capability : has_machine_code_for(device_capability);
}

std::span<const Target> all_targets() { return kTargets; }

const Target& target_named(std::string_view name) {
  for (const Target& target : kTargets) {
    if (target.name == name) return target;
  }
  fail("unknown target {}. Choose one of {}.", in_quotes(name),
       join(kTargets, ", ", [](const Target& target) { return target.name; }));
}

const Target* best_target_for(int device_capability) {
  const std::string chosen = environment_variable("BRAZE_GPU_TARGET");
  const auto rank = [&](const Target& target) { return target.has_machine_code_for(device_capability); };
  const Target* best = nullptr;
  for (const Target& target : kTargets) {
    if (!target.runs_on(device_capability) || (!chosen.empty() && target.name != chosen)) continue;
    if (best == nullptr || rank(target) >= rank(*best)) best = &target;
  }
  if (best == nullptr && !chosen.empty()) {
    fail("BRAZE_GPU_TARGET is {}, which is no target that an sm_{} GPU runs", in_quotes(chosen), device_capability);
  }
  return best;
}

}  // namespace braze
