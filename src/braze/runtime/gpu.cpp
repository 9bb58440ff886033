#include "braze/runtime/gpu.h"

#include <dlfcn.h>

#include <algorithm>

#include "braze/plan/gpu_image.h"
#include "braze/plan/inspect.h"
#include "braze/plan/schema.h"
#include "braze/support/locks.h"
#include "braze/support/target.h"
#include "braze/support/text.h"

namespace braze {
namespace {

// Empty if it can.
std::string why_ptx_cant_run(const Plan& plan, const GpuInfo& gpu) {
  bool has_ptx = true;
  int64_t shared_bytes = 0;
  for_each_part<KernelCall>(plan.entry_points, [&](const KernelCall& call) {
    has_ptx &= !ptx_in(plan.kernels[call.kernel].image).empty();
    shared_bytes = std::max(shared_bytes, call.scratch_bytes.constant().value_or(0));
  });
  if (!has_ptx) return "it was compiled without PTX, by an earlier Braze";
  if (shared_bytes <= gpu.shared_memory_bytes) return "";
  return fmt::format("a launch takes {} of shared memory, and the GPU has {}", format_bytes(shared_bytes),
                     format_bytes(gpu.shared_memory_bytes));
}

}  // namespace

#ifndef BRAZE_HAS_CUDA
GpuInfo query_gpu(int /*ordinal*/) {
  const ForkDelay delay;
  void* driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  auto* start = driver != nullptr ? reinterpret_cast<int (*)(unsigned)>(dlsym(driver, "cuInit")) : nullptr;
  if (start == nullptr || start(0) != 0) throw NoGpu("this Braze was built without a CUDA 13 toolkit");
  fail("this Braze was built without a CUDA 13 toolkit, and must be built again with one");
}
#endif

std::optional<GpuInfo> find_gpu(int ordinal, std::string& why_not) {
  try {
    return query_gpu(ordinal);
  } catch (const Error& error) {
    why_not = error.what();
    return std::nullopt;
  }
}

const Target& target_for(const GpuInfo& gpu) {
  if (const Target* target = best_target_for(gpu.compute_capability)) return *target;
  fail("the {} is sm_{}, and Braze needs {} or later", printable(gpu.name), gpu.compute_capability,
       std::ranges::find_if(all_targets(), &Target::is_gpu)->name);
}

const Target& automatic_target(int ordinal, std::string& reason) {
  try {
    const GpuInfo gpu = query_gpu(ordinal);
    reason = gpu.name;
    return target_for(gpu);
  } catch (const NoGpu& absence) {
    reason = absence.what();
    return target_named("cpu");
  } catch (const Error& error) {
    fail("GPU {} can't be used: {}. For the CPU instead, give --target cpu.", ordinal, error.what());
  }
}

void check_fit(const Plan& plan, const GpuInfo& gpu, int ordinal) {
  const Target& target = target_named(plan.target);
  if (!target.has_machine_code_for(gpu.compute_capability)) {
    const bool can_compile_ptx = target.runs_on(gpu.compute_capability);
    const std::string why = can_compile_ptx ? why_ptx_cant_run(plan, gpu) : "";
    if (!can_compile_ptx || !why.empty()) {
      const Target* best = best_target_for(gpu.compute_capability);
      fail("this model was compiled for {}, which GPU {} ({}, sm_{}) can't run{}. {}.", plan.target, ordinal,
           printable(gpu.name), gpu.compute_capability, why.empty() ? "" : ": " + why,
           best != nullptr ? fmt::format("Compile it with --target {}", best->name)
                           : "No target runs on a GPU so old. Use a newer one, or --target cpu");
    }
  }
  if (gpu.driver_version < plan.requirements.driver_version) {
    fail("this model needs an NVIDIA driver for CUDA {}, and this machine's is for CUDA {}. Upgrade the driver.",
         cuda_version_text(plan.requirements.driver_version), cuda_version_text(gpu.driver_version));
  }
}

}  // namespace braze
