// A libcuda.so.1 whose GPU is threads.h. All work is done by the time that it is enqueued.
#include <cuda.h>
#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <bit>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <list>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "threads.h"

namespace {

constexpr size_t kMemoryBytes = size_t{4} << 30;
constexpr int kPoison = 0xFF;

int setting(const char* name, int otherwise) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::stoi(text) : otherwise;
}

struct Launch {
  struct alignas(64) Line {
    std::array<char, 64> bytes;
  };

  void bind(void** given) {
    for (size_t i = 0; i < parameters.size(); ++i) {
      parameters[i].resize(kernel->parameter_bytes[i] / sizeof(Line) + 1);
      std::memcpy(parameters[i].data(), given[i], kernel->parameter_bytes[i]);
    }
  }
  void run() {
    static std::mutex gpu;
    const std::lock_guard lock(gpu);
    std::array<void*, 2> given{parameters[0].data(), parameters[1].data()};
    emulator::run_grid(*kernel, grid, given.data());
  }

  const EmulatedKernel* kernel;
  emulator::Grid grid;
  std::array<std::vector<Line>, 2> parameters;
};

void* host(CUdeviceptr address) { return std::bit_cast<void*>(address); }

CUresult copy(void* to, const void* from, size_t bytes) {
  std::memmove(to, from, bytes);
  return CUDA_SUCCESS;
}

template <class T>
CUresult give(T* to, auto value) {
  if (to != nullptr) *to = static_cast<T>(value);
  return CUDA_SUCCESS;
}

}  // namespace

struct CUgraph_st {
  std::list<Launch> launches;
  CUgraphNode last = nullptr;
};
struct CUstream_st {
  CUgraph capture = nullptr;
};
struct CUevent_st {
  std::chrono::steady_clock::time_point time;
};

namespace {

CUgraph capture_on(CUstream stream) {
  const bool is_builtin = stream == nullptr || stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD;
  return is_builtin ? nullptr : stream->capture;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
CUresult cuInit(unsigned /*flags*/) {
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  return visible != nullptr && *visible == 0 ? CUDA_ERROR_NO_DEVICE : CUDA_SUCCESS;
}
CUresult cuDriverGetVersion(int* version) { return give(version, 13000); }
CUresult cuGetErrorName(CUresult /*error*/, const char** /*name*/) { return CUDA_ERROR_INVALID_VALUE; }
CUresult cuDeviceGetCount(int* count) { return give(count, 1); }
CUresult cuDeviceGetName(char* name, int /*size*/, CUdevice /*device*/) { return copy(name, "Emulator", 9); }
CUresult cuDeviceTotalMem(size_t* bytes, CUdevice /*device*/) { return give(bytes, kMemoryBytes); }
CUresult cuMemGetInfo(size_t* free, size_t* total) { return give(free, *total = kMemoryBytes); }

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice /*device*/) {
  const int capability = setting("EMULATED_GPU", 90);
  return give(value, attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR            ? capability / 10
                     : attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR          ? capability % 10
                     : attribute == CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN ? 227 << 10
                     : attribute == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT              ? setting("EMULATED_SMS", 132)
                                                                                          : 1000);
}

CUresult cuMemHostAlloc(void** address, size_t bytes, unsigned /*flags*/) {
  if (bytes > kMemoryBytes || posix_memalign(address, 256, bytes) != 0) return CUDA_ERROR_OUT_OF_MEMORY;
  std::memset(*address, kPoison, bytes);
  return CUDA_SUCCESS;
}
CUresult cuMemFreeHost(void* address) {
  std::free(address);
  return CUDA_SUCCESS;
}
CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  return cuMemHostAlloc(reinterpret_cast<void**>(address), bytes, 0);
}
CUresult cuMemFree(CUdeviceptr address) { return cuMemFreeHost(host(address)); }

CUresult cuMemGetAllocationGranularity(size_t* bytes, const CUmemAllocationProp* /*of*/,
                                       CUmemAllocationGranularity_flags /*kind*/) {
  return give(bytes, 1 << 16);
}
CUresult cuMemAddressReserve(CUdeviceptr* address, size_t bytes, size_t /*alignment*/, CUdeviceptr /*wish*/,
                             unsigned long long /*flags*/) {
  void* start = mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return start == MAP_FAILED ? CUDA_ERROR_OUT_OF_MEMORY : give(address, std::bit_cast<CUdeviceptr>(start));
}
CUresult cuMemAddressFree(CUdeviceptr address, size_t bytes) {
  munmap(host(address), bytes);
  return CUDA_SUCCESS;
}
CUresult cuMemSetAccess(CUdeviceptr address, size_t bytes, const CUmemAccessDesc* /*access*/, size_t /*count*/) {
  if (bytes > kMemoryBytes || mprotect(host(address), bytes, PROT_READ | PROT_WRITE) != 0)
    return CUDA_ERROR_OUT_OF_MEMORY;
  std::memset(host(address), kPoison, bytes);
  return CUDA_SUCCESS;
}
CUresult cuMemUnmap(CUdeviceptr address, size_t bytes) {
  madvise(host(address), bytes, MADV_DONTNEED);
  mprotect(host(address), bytes, PROT_NONE);
  return CUDA_SUCCESS;
}
CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream /*stream*/) {
  return copy(host(to), from, bytes);
}
CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream /*stream*/) {
  return copy(to, host(from), bytes);
}
CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream /*stream*/) {
  return copy(host(to), host(from), bytes);
}

// An image is the path of a shared library, which nvrtc.cpp has built.
CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  void* library = dlopen(static_cast<const char*>(image), RTLD_NOW);
  if (library == nullptr) emulator::fault(dlerror());
  return give(module, library);
}
CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* /*name*/) {
  return give(function, dlsym(module, "emulated_kernel"));
}
CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int* count, CUfunction /*function*/, int /*threads*/,
                                                     size_t bytes) {
  return give(count, bytes > (113 << 10) ? 1 : 2);
}
CUresult cuOccupancyMaxActiveClusters(int* count, CUfunction /*function*/, const CUlaunchConfig* config) {
  return give(count, setting("EMULATED_SMS", 132) / config->attrs[0].value.clusterDim.x);
}

CUresult cuTensorMapEncodeTiled(CUtensorMap* encoded, CUtensorMapDataType type, cuuint32_t rank, void* data,
                                const cuuint64_t* extents, const cuuint64_t* strides, const cuuint32_t* box,
                                const cuuint32_t* /*steps*/, CUtensorMapInterleave /*interleave*/,
                                CUtensorMapSwizzle swizzle, CUtensorMapL2promotion /*promotion*/,
                                CUtensorMapFloatOOBfill /*fill*/) {
  emulator::TensorMap map{static_cast<const char*>(data)};
  static_assert(sizeof map <= sizeof *encoded);
  map.swizzle_bytes = swizzle == CU_TENSOR_MAP_SWIZZLE_NONE ? 0 : 16 << swizzle;
  for (cuuint32_t axis = 0; axis < rank; ++axis) {
    if (box[axis] > 256 || (axis > 0 && strides[axis - 1] % 16 != 0)) return CUDA_ERROR_INVALID_VALUE;
    map.extents[axis] = extents[axis];
    map.strides[axis] = axis > 0 ? strides[axis - 1] : type == CU_TENSOR_MAP_DATA_TYPE_UINT64 ? 8 : 1 << type;
    map.box[axis] = box[axis];
  }
  return std::bit_cast<size_t>(data) % 16 != 0 ? CUDA_ERROR_INVALID_VALUE : copy(encoded, &map, sizeof map);
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** parameters, void** /*extra*/) {
  const bool has_clusters = config->numAttrs > 0 && config->attrs[0].id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
  Launch launch{reinterpret_cast<const EmulatedKernel*>(function),
                {config->gridDimX, config->blockDimX, has_clusters ? config->attrs[0].value.clusterDim.x : 1,
                 config->sharedMemBytes}};
  launch.bind(parameters);
  if (CUgraph graph = capture_on(config->hStream)) {
    return give(&graph->last, static_cast<void*>(&graph->launches.emplace_back(std::move(launch))));
  }
  launch.run();
  return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream* stream, unsigned /*flags*/) { return give(stream, new CUstream_st); }
CUresult cuStreamDestroy(CUstream stream) {
  delete stream;
  return CUDA_SUCCESS;
}
CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode /*mode*/) {
  return give(&stream->capture, new CUgraph_st);
}
CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  *graph = stream->capture;
  return give(&stream->capture, nullptr);
}
CUresult cuStreamGetCaptureInfo(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* /*id*/, CUgraph* /*graph*/,
                                const CUgraphNode** nodes, const CUgraphEdgeData** /*edges*/, size_t* count) {
  CUgraph graph = capture_on(stream);
  if (graph == nullptr) return give(status, CU_STREAM_CAPTURE_STATUS_NONE);
  give(nodes, &graph->last);
  give(count, graph->last != nullptr);
  return give(status, CU_STREAM_CAPTURE_STATUS_ACTIVE);
}
CUresult cuGraphInstantiate(CUgraphExec* executable, CUgraph graph, unsigned long long /*flags*/) {
  return give(executable, static_cast<void*>(graph));
}
CUresult cuGraphDestroy(CUgraph graph) {
  delete graph;
  return CUDA_SUCCESS;
}
CUresult cuGraphLaunch(CUgraphExec executable, CUstream /*stream*/) {
  for (Launch& launch : reinterpret_cast<CUgraph>(executable)->launches) launch.run();
  return CUDA_SUCCESS;
}
CUresult cuGraphExecKernelNodeSetParams(CUgraphExec /*executable*/, CUgraphNode node,
                                        const CUDA_KERNEL_NODE_PARAMS* call) {
  reinterpret_cast<Launch*>(node)->bind(call->kernelParams);
  return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent* event, unsigned /*flags*/) { return give(event, new CUevent_st); }
CUresult cuEventDestroy(CUevent event) {
  delete event;
  return CUDA_SUCCESS;
}
CUresult cuEventRecord(CUevent event, CUstream /*stream*/) {
  return give(&event->time, std::chrono::steady_clock::now());
}
CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  return give(milliseconds, std::chrono::duration<double, std::milli>(end->time - start->time).count());
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

// These have nothing to do. cuda.h's macros give many functions a versioned name.
extern "C" int succeed() { return CUDA_SUCCESS; }
#define QUOTE(name) #name
#define SUCCEEDS(name) int idle_##name() asm(QUOTE(name)) __attribute__((alias("succeed")))
SUCCEEDS(cuGetErrorString);
SUCCEEDS(cuDeviceGet);
SUCCEEDS(cuDevicePrimaryCtxRetain);
SUCCEEDS(cuCtxPushCurrent);
SUCCEEDS(cuCtxPopCurrent);
SUCCEEDS(cuCtxSynchronize);
SUCCEEDS(cuThreadExchangeStreamCaptureMode);
SUCCEEDS(cuMemCreate);
SUCCEEDS(cuMemRelease);
SUCCEEDS(cuMemMap);
SUCCEEDS(cuModuleUnload);
SUCCEEDS(cuFuncGetAttribute);
SUCCEEDS(cuFuncSetAttribute);
SUCCEEDS(cuStreamGetId);
SUCCEEDS(cuStreamWaitEvent);
SUCCEEDS(cuEventRecordWithFlags);
SUCCEEDS(cuEventSynchronize);
SUCCEEDS(cuGraphGetNodes);
SUCCEEDS(cuGraphNodeGetType);
SUCCEEDS(cuGraphExecDestroy);
SUCCEEDS(cuUserObjectCreate);
SUCCEEDS(cuGraphRetainUserObject);
