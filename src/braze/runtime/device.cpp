#include "braze/runtime/device.h"

#include <sys/utsname.h>

#include "braze/plan/inspect.h"
#include "braze/runtime/cpu/cpu_device.h"
#include "braze/runtime/gpu.h"
#include "braze/support/error.h"
#include "braze/support/locks.h"
#include "braze/support/target.h"
#include "braze/support/text.h"

#ifdef BRAZE_HAS_CUDA
#include "braze/runtime/cuda/cuda_device.h"
#endif

namespace braze {
namespace {

void check_machine(const std::string& wanted) {
  utsname system{};
  if (wanted.empty() || uname(&system) != 0 || wanted == system.machine) return;
  fail("this model holds code for {} processors, and this machine is {}. Compile it again on this machine.",
       printable(wanted), static_cast<const char*>(system.machine));
}

void check_gpu(const Plan& plan, int ordinal) {
  std::string why_not;
  const std::optional<GpuInfo> gpu = find_gpu(ordinal, why_not);
  if (!gpu) {
    fail(
        "this model was compiled for an NVIDIA GPU ({}), but {}. Run it on such a GPU, or compile it with --target "
        "cpu.",
        plan.target, why_not);
  }
  if (!target_named(plan.target).runs_on(gpu->compute_capability)) {
    const Target* best = best_target_for(gpu->compute_capability);
    fail("this model was compiled for {}, which GPU {} ({}, sm_{}) can't run. Compile it with --target {}.",
         plan.target, ordinal, gpu->name, gpu->compute_capability, best != nullptr ? best->name : "cpu");
  }
  if (gpu->driver_version < plan.requirements.driver_version) {
    fail("this model needs an NVIDIA driver for CUDA {}, and this machine's is for CUDA {}. Upgrade the driver.",
         cuda_version_text(plan.requirements.driver_version), cuda_version_text(gpu->driver_version));
  }
}

}  // namespace

#ifndef BRAZE_HAS_CUDA
std::optional<GpuInfo> find_gpu(int /*ordinal*/, std::string& why_not) {
  why_not = "this Braze was built without a CUDA 13 toolkit";
  return std::nullopt;
}
#endif

Device& Device::for_plan(const Plan& plan, int ordinal) {
  const ForkDelay delay;  // the first call for a device makes it
  check_machine(plan.requirements.machine);
  if (target_named(plan.target).is_gpu()) {
    check_gpu(plan, ordinal);
#ifdef BRAZE_HAS_CUDA
    return cuda_device(ordinal);
#endif
  }
  return cpu_device();
}

}  // namespace braze
