#include "braze/runtime/device.h"

#include <sys/utsname.h>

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
  check_fit(plan, *gpu, ordinal);
}

}  // namespace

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
