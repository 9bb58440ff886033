// A kernel that only reads, which no matmul over the same bytes can beat. read_floor.py builds and calls it.
#include <cstddef>

namespace {

constexpr int kThreads = 512;
constexpr int kInFlight = 4;

__device__ unsigned sink;

// In an overlapped launch the first loads start before the kernel before it ends, as a matmul's weights may.
__global__ void __launch_bounds__(kThreads) read_all(const uint4* data, size_t count) {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
  const size_t stride = size_t{gridDim.x} * kThreads;
  unsigned sum = 0;
  for (size_t i = blockIdx.x * kThreads + threadIdx.x; i < count; i += kInFlight * stride) {
    uint4 loaded[kInFlight];
#pragma unroll
    for (int j = 0; j < kInFlight; ++j) loaded[j] = i + j * stride < count ? __ldcs(data + i + j * stride) : uint4{};
#if __CUDA_ARCH__ >= 900
    if (i < stride) asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
#pragma unroll
    for (const uint4& each : loaded) sum += each.x ^ each.y ^ each.z ^ each.w;
  }
  if (sum == 0x12345678) sink = sum;  // so that the loads aren't dead
}

}  // namespace

// Returns what went wrong, or null.
extern "C" const char* launch_read(const uint4* data, size_t bytes, int blocks, bool overlaps, cudaStream_t stream) {
  cudaLaunchAttribute overlap{cudaLaunchAttributeProgrammaticStreamSerialization};
  overlap.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{dim3(blocks), dim3(kThreads), 0, stream, &overlap, overlaps ? 1U : 0U};
  const cudaError_t error = cudaLaunchKernelEx(&config, read_all, data, bytes / sizeof(uint4));
  return error == cudaSuccess ? nullptr : cudaGetErrorString(error);
}
