// What GPU this machine has. Safe to ask on a machine with no driver, and in a build with no CUDA.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "braze/support/error.h"

namespace braze {

struct Plan;
struct Target;

struct GpuInfo {
  std::string name;
  int compute_capability = 0;  // 90 for sm_90
  int sm_count = 0;
  int64_t memory_bytes = 0;
  int driver_version = 0;  // as CUDA numbers it: 13000 for 13.0
  int clock_khz = 0;       // the highest, as is the memory's
  int memory_clock_khz = 0;
  int memory_bus_bits = 0;
  int64_t shared_memory_bytes = 0;  // the most that one block may have
};

// There is no GPU, as opposed to one that can't be used.
class NoGpu : public Error {
 public:
  using Error::Error;
};

// The GPU of a CUDA ordinal. Otherwise fails with a clause, such as "this machine has no NVIDIA driver". Makes no CUDA
// context.
GpuInfo query_gpu(int ordinal);
// The same, but `why_not` gets the clause.
std::optional<GpuInfo> find_gpu(int ordinal, std::string& why_not);

// Fails with a clause if the GPU is too old for every target.
const Target& target_for(const GpuInfo& gpu);

// The target for GPU `ordinal`, or the CPU's if there is no such GPU. One that is there but can't be used is an Error.
// `reason` gets the GPU's name, or why there is none.
const Target& automatic_target(int ordinal, std::string& reason);

// Fails, saying what to do, unless the GPU can run the plan.
void check_fit(const Plan& plan, const GpuInfo& gpu, int ordinal);

}  // namespace braze
