#include "braze/runtime/cuda/driver.h"

#include <array>

#include "braze/plan/inspect.h"
#include "braze/runtime/gpu.h"
#include "braze/support/error.h"
#include "braze/support/locks.h"

namespace braze {
namespace cuda {
namespace {

constexpr int kOldestDriver = CUDA_VERSION / 1000 * 1000;

std::string describe(const Driver& api, CUresult result) {
  const char* name = nullptr;
  const char* meaning = nullptr;
  if (api.cuGetErrorName(result, &name) != CUDA_SUCCESS || api.cuGetErrorString(result, &meaning) != CUDA_SUCCESS) {
    return fmt::format("error {}", static_cast<int>(result));
  }
  return fmt::format("{}, {}", name, meaning);
}

SharedLibrary open_driver() {
  try {
    return SharedLibrary::open({"libcuda.so.1"}, "this machine has no NVIDIA driver ({})");
  } catch (const Error& error) {
    throw NoGpu(error.what());
  }
}

Driver load_driver() {
  // An old driver lacks some of the functions, so these two come before the rest are looked up.
  const SharedLibrary library = open_driver();
  const CUresult started = library.function<decltype(cuInit)>("cuInit")(0);
  if (started == CUDA_ERROR_NO_DEVICE) throw NoGpu("the NVIDIA driver finds no GPU that this process can see");
  if (started == CUDA_ERROR_STUB_LIBRARY) throw NoGpu("this machine has only a stub of the NVIDIA driver");
  int version = 0;
  library.function<decltype(cuDriverGetVersion)>("cuDriverGetVersion")(&version);
  if (version < kOldestDriver) {
    fail("this machine's NVIDIA driver is for CUDA {}, and must be upgraded to one for CUDA {}",
         cuda_version_text(version), cuda_version_text(kOldestDriver));
  }
  Driver api{library};
  if (started != CUDA_SUCCESS) fail("the NVIDIA driver doesn't start ({})", describe(api, started));
  return api;
}

GpuInfo describe_gpu(int ordinal) {
  const Driver& api = driver();
  int count = 0;
  check(api.cuDeviceGetCount(&count), "count the GPUs");
  if (ordinal < 0 || ordinal >= count)
    throw NoGpu(fmt::format("there is no GPU {} among the {} that this process can see", ordinal, count));
  CUdevice device = 0;
  check(api.cuDeviceGet(&device, ordinal), "find the GPU");
  const auto attribute = [&](CUdevice_attribute which) {
    int value = 0;
    check(api.cuDeviceGetAttribute(&value, which, device), "query the GPU");
    return value;
  };
  std::array<char, 256> name{};
  size_t memory = 0;
  int version = 0;
  check(api.cuDeviceGetName(name.data(), name.size() - 1, device), "query the GPU");
  check(api.cuDeviceTotalMem(&memory, device), "query the GPU");
  check(api.cuDriverGetVersion(&version), "query the driver");
  return {.name = name.data(),
          .compute_capability = 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                                attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
          .sm_count = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
          .memory_bytes = static_cast<int64_t>(memory),
          .driver_version = version,
          .clock_khz = attribute(CU_DEVICE_ATTRIBUTE_CLOCK_RATE),
          .memory_clock_khz = attribute(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE),
          .memory_bus_bits = attribute(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH),
          .shared_memory_bytes = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)};
}

}  // namespace

const Driver& driver() {
  // Never destroyed, since other objects' destructors use it while the process exits.
  static const Driver* const api = new Driver(load_driver());
  return *api;
}

void check(CUresult result, std::string_view action) {
  if (result != CUDA_SUCCESS) fail("CUDA failed to {}: {}", action, describe(driver(), result));
}

ContextScope::ContextScope(CUcontext context) noexcept : pushed_(driver().cuCtxPushCurrent(context) == CUDA_SUCCESS) {
  driver().cuThreadExchangeStreamCaptureMode(&mode_);
}

ContextScope::~ContextScope() {
  driver().cuThreadExchangeStreamCaptureMode(&mode_);
  CUcontext popped = nullptr;
  if (pushed_) driver().cuCtxPopCurrent(&popped);
}

}  // namespace cuda

GpuInfo query_gpu(int ordinal) {
  const ForkDelay delay;  // the first call loads the driver
  return cuda::describe_gpu(ordinal);
}

}  // namespace braze
