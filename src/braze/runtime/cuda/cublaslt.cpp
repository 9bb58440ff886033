#include "braze/runtime/cuda/cublaslt.h"

#include <map>
#include <mutex>

#include "braze/plan/plan.h"
#include "braze/support/error.h"

namespace braze::cuda {

const CublasLt& cublaslt() {
  static const auto* const api = new CublasLt{SharedLibrary::open(
      cuda_library_names(kCublasLtLibrary),
      "cuBLASLt can't be loaded ({}). Install CUDA 13's cuBLAS and set CUDA_HOME, or compile with --backends native.")};
  return *api;
}

int64_t cublaslt_version() { return static_cast<int64_t>(cublaslt().cublasLtGetVersion()); }

std::string cublaslt_version_text(int64_t version) {
  return fmt::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

std::string describe_cublaslt() {
  return fmt::format("{}, at {}", cublaslt_version_text(cublaslt_version()), cublaslt().library.path());
}

cublasLtHandle_t cublaslt_handle(CUcontext context) {
  // Never destroyed: that would synchronise the device, and spoil any capture under way.
  static std::mutex mutex;
  static auto* const handles = new std::map<CUcontext, cublasLtHandle_t>;
  const std::lock_guard lock(mutex);
  if (!handles->contains(context)) {
    const ContextScope scope(context);
    cublasLtHandle_t handle = nullptr;
    check(cublaslt().cublasLtCreate(&handle), "start");
    handles->emplace(context, handle);
  }
  return handles->at(context);
}

void check(cublasStatus_t status, std::string_view action) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  fail("cuBLASLt failed to {}: {}", action, cublaslt().cublasLtGetStatusString(status));
}

}  // namespace braze::cuda
