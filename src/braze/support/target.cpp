#include "braze/support/target.h"

#include <array>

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
    {.name = "sm_89",
     .compute_capability = 89,
     .shared_memory_bytes = 99 * kKiB,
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
     .cublaslt_workspace_bytes = 32 * kMiB,
     .flops_per_clock = {256, 128, 4096, 256},
     .sm_count = 132,  // an H100
     .bytes_per_second = 3.35e12,
     .f32_flops = 67e12,
     .tensor_flops = 990e12},
});

}  // namespace

std::span<const Target> all_targets() { return kTargets; }

const Target& target_named(std::string_view name) {
  for (const Target& target : kTargets) {
    if (target.name == name) return target;
  }
  fail("unknown target {}. Choose one of {}.", in_quotes(name),
       join(kTargets, ", ", [](const Target& target) { return target.name; }));
}

const Target* best_target_for(int device_capability) {
  const Target* best = nullptr;
  for (const Target& target : kTargets) {
    if (target.is_gpu() && target.runs_on(device_capability)) best = &target;
  }
  return best;
}

}  // namespace braze
