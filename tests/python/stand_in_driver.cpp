// A libcuda.so.1 for machines that the tests don't have. It describes GPUs and reports what it is asked to load, but
// runs nothing. stand_in_driver.py gives every other function a body that succeeds.
#include <cuda.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <sstream>
#include <vector>

namespace {

int setting(const char* name, int otherwise) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::atoi(text) : otherwise;
}

// Their compute capabilities.
std::vector<int> gpus() {
  std::istringstream words(std::getenv("STAND_IN_GPUS"));
  std::vector<int> found;
  for (int capability = 0; words >> capability;) found.push_back(capability);
  return found;
}

}  // namespace

CUresult cuInit(unsigned /*flags*/) {
  return gpus().empty() ? CUDA_ERROR_NO_DEVICE : static_cast<CUresult>(setting("STAND_IN_START", CUDA_SUCCESS));
}

CUresult cuDriverGetVersion(int* version) {
  *version = setting("STAND_IN_VERSION", 13000);
  return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult /*error*/, const char** /*name*/) { return CUDA_ERROR_INVALID_VALUE; }

CUresult cuDeviceGetCount(int* count) {
  *count = static_cast<int>(gpus().size());
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  *device = ordinal;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char* name, int size, CUdevice device) {
  std::snprintf(name, size, "Card %d", gpus().at(device));
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  const int capability = gpus().at(device);
  *value = attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR            ? capability / 10
           : attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR          ? capability % 10
           : attribute == CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN ? setting("STAND_IN_SHARED", 227 << 10)
                                                                                : 100;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* /*context*/, CUdevice device) {
  std::fprintf(stderr, "driver: starts GPU %d\n", device);
  return CUDA_SUCCESS;
}

// So the tuner's worker gives up before it has anything to run.
CUresult cuMemHostAlloc(void** /*address*/, size_t /*bytes*/, unsigned /*flags*/) { return CUDA_ERROR_OUT_OF_MEMORY; }

CUresult cuModuleLoadData(CUmodule* /*module*/, const void* image) {
  const auto* text = static_cast<const char*>(image);
  const char* target = std::strncmp(text, "\177ELF", 4) == 0 ? nullptr : std::strstr(text, ".target ");
  if (target == nullptr) {
    std::fputs("driver: loads a cubin\n", stderr);
    return CUDA_SUCCESS;
  }
  std::fprintf(stderr, "driver: loads PTX with %.*s\n", static_cast<int>(std::strcspn(target, "\n")), target);
  return static_cast<CUresult>(setting("STAND_IN_JIT", CUDA_SUCCESS));
}

// NVRTC calls this if there is a driver, to reach its cache.
CUresult cuGetExportTable(const void** /*table*/, const CUuuid* /*id*/) { return CUDA_ERROR_NOT_SUPPORTED; }
