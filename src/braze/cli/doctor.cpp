// `braze doctor`
#include "braze/cli/commands.h"
#include "braze/plan/inspect.h"
#include "braze/runtime/cpu/openblas.h"
#include "braze/runtime/cpu/thread_pool.h"
#include "braze/runtime/gpu.h"
#include "braze/runtime/model.h"
#include "braze/support/target.h"
#include "braze/support/text.h"

#ifdef BRAZE_HAS_CUDA
#include "braze/runtime/cuda/cublaslt.h"
#endif

namespace braze::cli {
namespace {

void show(const ToolStatus& status) {
  fmt::print("{:<8} {:<14} {}\n", status.found ? "ok" : "missing", status.name, printable(status.detail));
}

void probe(const char* name, std::string (*describe)()) {
  try {
    show({name, true, describe()});
  } catch (const Error& error) {
    show({name, false, error.what()});
  }
}

void show_gpu(int ordinal) {
  std::string why_not;
  const std::optional<GpuInfo> gpu = find_gpu(ordinal, why_not);
  if (!gpu) return show({"GPU", false, why_not + ". Models can be compiled for a GPU here, but run only on the CPU."});
  const Target* target = best_target_for(gpu->compute_capability);
  show({"GPU", target != nullptr,
        fmt::format("{}, sm_{}, {} SMs, {}; {}", gpu->name, gpu->compute_capability, gpu->sm_count,
                    format_bytes(gpu->memory_bytes),
                    target != nullptr ? fmt::format("target {}", target->name) : "Braze has no target for it")});
  show({"driver", true, "for CUDA " + cuda_version_text(gpu->driver_version)});
}

}  // namespace

void execute(const DoctorCommand& command) {
  show({"braze", true, BRAZE_VERSION});
  probe("CPU", [] { return fmt::format("{} threads", cpu_thread_count()); });
  probe("OpenBLAS", describe_openblas);
  show_gpu(command.device);
#ifdef BRAZE_HAS_CUDA
  probe("cuBLASLt", cuda::describe_cublaslt);
#endif
  for (const ToolStatus& tool : find_tools()) show(tool);
  if (command.artifact.empty()) return;
  const Model model = Model::load(command.artifact, command.device);
  show({"artifact", true, fmt::format("{}, for {}, loads here", command.artifact, model.artifact().plan().target)});
}

}  // namespace braze::cli
