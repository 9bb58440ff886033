// What an artifact is compiled for.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

namespace braze {

constexpr int64_t kSectorBytes = 32;  // what a GPU's L2 moves at a time

// What one SM does in a clock: dense, counting a multiply-add as two. The tensor cores' 16-bit products sum in f32.
struct FlopsPerClock {
  double f32 = 0;
  double f64 = 0;
  double tensor = 0;
  double tensor_f64 = 0;
};

// One row of the table in target.cpp. Other code asks for a feature, and never compares compute capabilities.
struct Target {
  std::string_view name;
  int compute_capability = 0;       // 90 for sm_90; 0 for the CPU
  std::string_view arch_suffix;     // the "a" of sm_90a, which unlocks instructions that later GPUs lack
  bool is_tegra = false;            // so it shares no machine code with the other GPUs of its major version
  int64_t shared_memory_bytes = 0;  // the most that one block may have
  bool has_tma = false;             // bulk asynchronous copies, and tensor maps
  bool has_wgmma = false;
  bool has_pdl = false;                  // programmatic dependent launch. Kernels see it as BRAZE_HAS_PDL
  bool has_clusters = false;             // thread block clusters, and distributed shared memory
  bool has_fp8 = false;                  // instructions that convert E4M3
  int64_t cublaslt_workspace_bytes = 0;  // as NVIDIA recommends
  FlopsPerClock flops_per_clock;         // for the profiler's roofline

  // A typical card of the kind, for estimates alone.
  int sm_count = 0;
  double bytes_per_second = 0;
  double f32_flops = 0;
  double tensor_flops = 0;  // dense, 16-bit operands, f32 accumulation

  bool is_gpu() const { return compute_capability != 0; }
  // Whether its kernels carry PTX, which the driver can compile for a later GPU.
  bool has_ptx() const { return is_gpu() && arch_suffix.empty(); }
  bool has_machine_code_for(int device_capability) const;
  // In either way, if the GPU has the shared memory that the launches take.
  bool runs_on(int device_capability) const;
};

std::span<const Target> all_targets();
// Fails, listing the targets, on an unknown name.
const Target& target_named(std::string_view name);
// The target for a GPU, or null if none runs on it: $BRAZE_GPU_TARGET if that is set, else the newest with machine code
// for it, else the newest with PTX.
const Target* best_target_for(int device_capability);

}  // namespace braze
