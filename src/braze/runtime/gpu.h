// What GPU this machine has. Safe to ask on a machine with no driver, and in a build with no CUDA.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace braze {

struct GpuInfo {
  std::string name;
  int compute_capability = 0;  // 90 for sm_90
  int sm_count = 0;
  int64_t memory_bytes = 0;
  int driver_version = 0;  // as CUDA numbers it: 13000 for 13.0
  int clock_khz = 0;       // the highest, as is the memory's
  int memory_clock_khz = 0;
  int memory_bus_bits = 0;
};

// The GPU of a CUDA ordinal. If there is none that Braze can use, `why_not` gets the reason. Makes no CUDA context.
std::optional<GpuInfo> find_gpu(int ordinal, std::string& why_not);

}  // namespace braze
