#include "braze/runtime/cuda/program.h"

#include <algorithm>
#include <array>
#include <limits>

#include "braze/runtime/argument_words.h"
#include "braze/runtime/cuda/gemm.h"
#include "braze/support/error.h"
#include "braze/support/text.h"

namespace braze::cuda {
namespace {

// What a block may have unless its kernel asks for more.
constexpr int kDefaultSharedMemory = 48 * 1024;

struct LoadedKernel {
  Owned<CUmodule> module;
  CUfunction function = nullptr;
  int default_scratch_bytes = 0;
  int max_scratch_bytes = 0;
};

LoadedKernel load_kernel(const Kernel& kernel, CUdevice device, CUcontext context) {
  const std::string action = "load the kernel " + in_quotes(kernel.name);
  CUmodule module = nullptr;
  check(driver().cuModuleLoadData(&module, kernel.image.data()), action);
  LoadedKernel loaded{own(module, context, driver().cuModuleUnload)};
  // This also ends lazy loading, which could otherwise stall the first launch.
  check(driver().cuModuleGetFunction(&loaded.function, module, kKernelEntry), action);

  int most = 0;
  int fixed = 0;
  check(driver().cuDeviceGetAttribute(&most, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, device), action);
  check(driver().cuFuncGetAttribute(&fixed, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, loaded.function), action);
  loaded.default_scratch_bytes = kDefaultSharedMemory - fixed;
  loaded.max_scratch_bytes = most - fixed;
  return loaded;
}

class KernelStep final : public Step {
 public:
  KernelStep(const LoadedKernel& kernel, const std::string& name, const KernelCall& call, const SymbolValues& symbols)
      : function_(kernel.function),
        action_("launch " + in_quotes(name)),
        arguments_(call, symbols),
        blocks_(call.blocks.evaluate(symbols)),
        threads_(call.threads),
        scratch_bytes_(call.scratch_bytes.evaluate(symbols)) {
    if (blocks_ > std::numeric_limits<int32_t>::max() || scratch_bytes_ > kernel.max_scratch_bytes) {
      fail(
          "at this shape, launch {} needs {} blocks with {} of shared memory each, which is past the GPU's limits. "
          "Use a smaller shape.",
          in_quotes(name), blocks_, format_bytes(scratch_bytes_));
    }
    // Always to the most there is, so that one thread's shape can't lower the limit under another's.
    if (scratch_bytes_ > kernel.default_scratch_bytes) {
      check(driver().cuFuncSetAttribute(function_, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                        kernel.max_scratch_bytes),
            action_);
    }
  }

  void launch(const Bindings& bindings, Stream stream) override {
    std::array<void*, 1> parameters{arguments_.bind(bindings)};
    check(driver().cuLaunchKernel(function_, static_cast<unsigned>(blocks_), 1, 1, static_cast<unsigned>(threads_), 1,
                                  1, static_cast<unsigned>(scratch_bytes_), stream, parameters.data(), nullptr),
          action_);
  }

 private:
  CUfunction function_;
  std::string action_;
  ArgumentWords arguments_;
  int64_t blocks_;
  int threads_;
  int64_t scratch_bytes_;
};

class CudaProgram final : public Program {
 public:
  CudaProgram(const Plan& plan, CUdevice device, CUcontext context) : context_(context) {
    const ContextScope scope(context);
    if (std::ranges::count(plan.requirements.libraries, kCublasLtLibrary) != 0) cublaslt_handle(context);
    for (const Kernel& kernel : plan.kernels) kernels_.push_back(load_kernel(kernel, device, context));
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
      } else if (const auto& call = std::get<KernelCall>(launch.call); call.blocks.evaluate(symbols) > 0) {
        steps[i] = std::make_unique<KernelStep>(kernels_[call.kernel], launch.name, call, symbols);
      }
    }
    return steps;
  }

 private:
  CUcontext context_;
  std::vector<LoadedKernel> kernels_;
};

}  // namespace

std::unique_ptr<Program> load_program(const Plan& plan, CUdevice device, CUcontext context) {
  return std::make_unique<CudaProgram>(plan, device, context);
}

}  // namespace braze::cuda
