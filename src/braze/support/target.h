// What an artifact is compiled for.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

namespace braze {

struct Target {
  std::string_view name;
  int compute_capability = 0;       // 90 for sm_90; 0 for the CPU
  int64_t shared_memory_bytes = 0;  // the most that one block may have
  // A typical card of the kind, for estimates alone.
  int multiprocessors = 0;
  double bytes_per_second = 0;
  double f32_flops = 0;
  double tensor_flops = 0;  // dense, 16-bit operands, f32 accumulation

  bool is_gpu() const { return compute_capability != 0; }
  // Machine code runs on later minor versions of its own major one.
  bool runs_on(int device_capability) const {
    return device_capability / 10 == compute_capability / 10 && device_capability >= compute_capability;
  }
};

std::span<const Target> all_targets();
// Fails, listing the targets, on an unknown name.
const Target& target_named(std::string_view name);
// The newest target that runs on a GPU, or null.
const Target* best_target_for(int device_capability);

}  // namespace braze
