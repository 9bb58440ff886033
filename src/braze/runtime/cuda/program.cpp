#include "braze/runtime/cuda/program.h"

#include <algorithm>

#include "braze/plan/host_abi.h"
#include "braze/runtime/argument_words.h"
#include "braze/runtime/cuda/gemm.h"
#include "braze/runtime/cuda/kernel.h"
#include "braze/support/error.h"
#include "braze/support/file.h"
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

std::vector<bool> kernels_that_are_libraries(const Plan& plan) {
  std::vector<bool> is_library(plan.kernels.size());
  for (const EntryPoint& entry : plan.entry_points) {
    for (const Bucket& bucket : entry.buckets) {
      for (const Launch& launch : bucket.launches) {
        if (const auto* call = std::get_if<LibraryCall>(&launch.call)) is_library[call->kernel] = true;
      }
    }
  }
  return is_library;
}

class CudaProgram final : public Program {
 public:
  CudaProgram(const Plan& plan, CUdevice device, CUcontext context) : context_(context) {
    const ContextScope scope(context);
    if (std::ranges::count(plan.requirements.libraries, kCublasLtLibrary) != 0) cublaslt_handle(context);
    const std::vector<bool> is_library = kernels_that_are_libraries(plan);
    for (size_t i = 0; i < plan.kernels.size(); ++i) {
      if (is_library[i]) {
        kernels_.emplace_back(SharedLibrary::from_bytes(bytes_of(plan.kernels[i].image)));
      } else {
        kernels_.emplace_back(Cubin(plan.kernels[i], device, context));
      }
    }
  }

  std::vector<std::unique_ptr<Step>> prepare(std::span<const Launch> launches, std::span<const Buffer> buffers,
                                             const SymbolValues& symbols) const override {
    const ContextScope scope(context_);
    GemmPreparer gemms(context_, buffers, symbols);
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
  std::vector<std::variant<Cubin, SharedLibrary>> kernels_;
};

}  // namespace

std::unique_ptr<Program> load_program(const Plan& plan, CUdevice device, CUcontext context) {
  return std::make_unique<CudaProgram>(plan, device, context);
}

}  // namespace braze::cuda
