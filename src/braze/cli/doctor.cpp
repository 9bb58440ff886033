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

void show(std::string_view state, std::string_view name, std::string_view detail) {
  fmt::print("{:<8} {:<14} {}\n", state, name, printable(detail));
}

void show(const ToolStatus& status) { show(status.found ? "ok" : "missing", status.name, status.detail); }

void show_gpu(int ordinal) {
  try {
    const GpuInfo gpu = query_gpu(ordinal);
    const Target& target = target_for(gpu);
    show("ok", "GPU",
         fmt::format("{}, sm_{}, {} SMs, {}; target {}{}", gpu.name, gpu.compute_capability, gpu.sm_count,
                     format_bytes(gpu.memory_bytes), target.name,
                     target.has_machine_code_for(gpu.compute_capability) ? "" : ", through PTX"));
    show("ok", "driver", "for CUDA " + cuda_version_text(gpu.driver_version));
  } catch (const NoGpu& absence) {
    show("missing", "GPU",
         fmt::format("{}. Models can be compiled for a GPU here, but run only on the CPU.", absence.what()));
  } catch (const Error& error) {
    show("unusable", "GPU", fmt::format("{}. For the CPU instead, give --target cpu.", error.what()));
  }
}

}  // namespace

void execute(const DoctorCommand& command) {
  show({"braze", true, BRAZE_VERSION});
  show(probe_tool("CPU", [] { return fmt::format("{} threads", cpu_thread_count()); }));
  show(probe_tool("OpenBLAS", describe_openblas));
  show_gpu(command.device);
#ifdef BRAZE_HAS_CUDA
  show(probe_tool("cuBLASLt", cuda::describe_cublaslt));
#endif
  for (const ToolStatus& tool : find_tools()) show(tool);
  if (command.artifact.empty()) return;
  const Model model = Model::load(command.artifact, command.device);
  show({"artifact", true, fmt::format("{}, for {}, loads here", command.artifact, model.artifact().plan().target)});
}

}  // namespace braze::cli
