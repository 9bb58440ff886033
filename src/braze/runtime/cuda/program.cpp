#include "braze/runtime/cuda/program.h"

#include <algorithm>

#include "braze/plan/host_abi.h"
#include "braze/plan/schema.h"
#include "braze/runtime/argument_words.h"
#include "braze/runtime/cuda/gemm.h"
#include "braze/runtime/cuda/kernel.h"
#include "braze/support/error.h"
#include "braze/support/file.h"
#include "braze/support/target.h"
#include "braze/support/text.h"

namespace braze::cuda {
namespace {

class LibraryStep final : public Step {
 public:
  LibraryStep(const SharedLibrary& library, std::string name, const LibraryCall& call, const SymbolValues& symbols)
      : entry_(library.function<LibraryEntry>(kKernelEntry)),
        name_(std::move(name)),
        arguments_(call.arguments, symbols),
        uses_pdl_(call.uses_pdl) {}

  void launch(const Bindings& bindings, Stream stream) override {
    if (const char* failure = entry_(arguments_.bind(bindings), stream, uses_pdl_)) {
      fail("launch {} failed: {}", in_quotes(name_), failure);
    }
  }

 private:
  LibraryEntry* entry_;
  std::string name_;
  ArgumentWords arguments_;
  bool uses_pdl_;
};

class CudaProgram final : public Program {
 public:
  CudaProgram(const Plan& plan, const GpuInfo& gpu, CUcontext context)
      : context_(context), capability_(gpu.compute_capability) {
    const ContextScope scope(context);
    if (std::ranges::count(plan.requirements.libraries, kCublasLtLibrary) != 0) cublaslt_handle(context);
    std::vector<bool> is_library(plan.kernels.size());
    for_each_part<LibraryCall>(plan.entry_points, [&](const LibraryCall& call) { is_library[call.kernel] = true; });
    const bool from_ptx = !target_named(plan.target).has_machine_code_for(capability_);
    for (size_t i = 0; i < plan.kernels.size(); ++i) {
      if (is_library[i]) {
        kernels_.emplace_back(SharedLibrary::from_bytes(bytes_of(plan.kernels[i].image)));
      } else {
        kernels_.emplace_back(Cubin(plan.kernels[i], from_ptx, gpu, context));
      }
    }
  }

  std::vector<std::unique_ptr<Step>> prepare(std::span<const Launch> launches, std::span<const Buffer> buffers,
                                             const SymbolValues& symbols) const override {
    const ContextScope scope(context_);
    GemmPreparer gemms(context_, capability_, buffers, symbols);
    std::vector<std::unique_ptr<Step>> steps(launches.size());
    for (size_t i = 0; i < launches.size(); ++i) {
      const Launch& launch = launches[i];
      if (const auto* gemm = std::get_if<GemmCall>(&launch.call)) {
        steps[i] = gemms.prepare(launch.name, *gemm);
      } else if (const auto* kernel = std::get_if<KernelCall>(&launch.call)) {
        steps[i] = std::get<Cubin>(kernels_[kernel->kernel]).prepare(launch.name, *kernel, symbols);
      } else if (const auto& call = std::get<LibraryCall>(launch.call); call.work.evaluate(symbols) > 0) {
        steps[i] =
            std::make_unique<LibraryStep>(std::get<SharedLibrary>(kernels_[call.kernel]), launch.name, call, symbols);
      }
    }
    return steps;
  }

 private:
  CUcontext context_;
  int capability_;
  std::vector<std::variant<Cubin, SharedLibrary>> kernels_;
};

}  // namespace

std::unique_ptr<Program> load_program(const Plan& plan, const GpuInfo& gpu, CUcontext context) {
  return std::make_unique<CudaProgram>(plan, gpu, context);
}

}  // namespace braze::cuda
