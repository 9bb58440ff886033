// The CUDA driver, loaded when first needed.
#pragma once

#include <cuda.h>

#include <cstddef>
#include <memory>
#include <string_view>
#include <type_traits>

#include "braze/support/shared_library.h"

// A member that points to the function `name` of a member `library`. cuda.h's macros turn many names into versioned
// ones, such as cuMemAlloc_v2, so the name is quoted only after it has been expanded.
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define BRAZE_IMPORT(name) decltype(&::name) name = library.function<decltype(::name)>(BRAZE_QUOTE(name))
#define BRAZE_QUOTE(text) #text

namespace braze::cuda {

struct Driver {
  SharedLibrary library;
  BRAZE_IMPORT(cuGetErrorName);
  BRAZE_IMPORT(cuGetErrorString);
  BRAZE_IMPORT(cuDriverGetVersion);
  BRAZE_IMPORT(cuDeviceGet);
  BRAZE_IMPORT(cuDeviceGetAttribute);
  BRAZE_IMPORT(cuDeviceGetCount);
  BRAZE_IMPORT(cuDeviceGetName);
  BRAZE_IMPORT(cuDeviceTotalMem);
  BRAZE_IMPORT(cuDevicePrimaryCtxRetain);
  BRAZE_IMPORT(cuCtxPushCurrent);
  BRAZE_IMPORT(cuCtxPopCurrent);
  BRAZE_IMPORT(cuCtxSynchronize);
  BRAZE_IMPORT(cuThreadExchangeStreamCaptureMode);
  BRAZE_IMPORT(cuMemAlloc);
  BRAZE_IMPORT(cuMemFree);
  BRAZE_IMPORT(cuMemGetInfo);
  BRAZE_IMPORT(cuMemGetAllocationGranularity);
  BRAZE_IMPORT(cuMemAddressReserve);
  BRAZE_IMPORT(cuMemAddressFree);
  BRAZE_IMPORT(cuMemCreate);
  BRAZE_IMPORT(cuMemRelease);
  BRAZE_IMPORT(cuMemMap);
  BRAZE_IMPORT(cuMemUnmap);
  BRAZE_IMPORT(cuMemSetAccess);
  BRAZE_IMPORT(cuMemHostAlloc);
  BRAZE_IMPORT(cuMemFreeHost);
  BRAZE_IMPORT(cuMemcpyHtoDAsync);
  BRAZE_IMPORT(cuMemcpyDtoHAsync);
  BRAZE_IMPORT(cuMemcpyDtoDAsync);
  BRAZE_IMPORT(cuModuleLoadData);
  BRAZE_IMPORT(cuModuleUnload);
  BRAZE_IMPORT(cuModuleGetFunction);
  BRAZE_IMPORT(cuFuncGetAttribute);
  BRAZE_IMPORT(cuFuncSetAttribute);
  BRAZE_IMPORT(cuLaunchKernelEx);
  BRAZE_IMPORT(cuOccupancyMaxActiveBlocksPerMultiprocessor);
  BRAZE_IMPORT(cuOccupancyMaxActiveClusters);
  BRAZE_IMPORT(cuTensorMapEncodeTiled);
  BRAZE_IMPORT(cuStreamCreate);
  BRAZE_IMPORT(cuStreamDestroy);
  BRAZE_IMPORT(cuStreamGetId);
  BRAZE_IMPORT(cuStreamWaitEvent);
  BRAZE_IMPORT(cuStreamBeginCapture);
  BRAZE_IMPORT(cuStreamEndCapture);
  BRAZE_IMPORT(cuStreamGetCaptureInfo);
  BRAZE_IMPORT(cuEventCreate);
  BRAZE_IMPORT(cuEventDestroy);
  BRAZE_IMPORT(cuEventRecord);
  BRAZE_IMPORT(cuEventRecordWithFlags);
  BRAZE_IMPORT(cuEventSynchronize);
  BRAZE_IMPORT(cuEventElapsedTime);
  BRAZE_IMPORT(cuGraphInstantiate);
  BRAZE_IMPORT(cuGraphGetNodes);
  BRAZE_IMPORT(cuGraphNodeGetType);
  BRAZE_IMPORT(cuGraphLaunch);
  BRAZE_IMPORT(cuGraphExecKernelNodeSetParams);
  BRAZE_IMPORT(cuGraphDestroy);
  BRAZE_IMPORT(cuGraphExecDestroy);
  BRAZE_IMPORT(cuUserObjectCreate);
  BRAZE_IMPORT(cuGraphRetainUserObject);
};

// Loaded and initialised. Otherwise fails with a clause, such as "this machine has no NVIDIA driver".
const Driver& driver();

// `action` completes "CUDA failed to": "create a stream".
void check(CUresult result, std::string_view action);

inline CUdeviceptr device_pointer(const void* address) { return reinterpret_cast<CUdeviceptr>(address); }

// Makes a context current, and lets this thread allocate, load and wait while some stream is capturing. The caller's
// context and capture mode come back afterwards. It never throws, since destructors need it too: if it fails, so does
// the first call within it.
class ContextScope {
 public:
  explicit ContextScope(CUcontext context) noexcept;
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;
  ~ContextScope();

 private:
  bool pushed_;
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

// Errors are ignored: after a fault, or while the process exits, there is nothing left to free.
template <class Handle>
struct Destroyer {
  CUcontext context = nullptr;
  CUresult (*destroy)(Handle) = nullptr;

  void operator()(Handle handle) const {
    const ContextScope scope(context);
    destroy(handle);
  }
};

template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroyer<Handle>>;

template <class Handle>
Owned<Handle> own(Handle handle, CUcontext context, CUresult (*destroy)(Handle)) {
  return Owned<Handle>(handle, {context, destroy});
}

}  // namespace braze::cuda
