// CUTLASS's RMSNorm. Its own launcher aborts the process on an error and overflows past 2^31 elements, so its kernels
// are launched from here, with the same block sizes.
#pragma once

#include <algorithm>
#include <climits>
#include <iostream>  // which CUTLASS's header uses without including

#include "braze/backends/cutlass/kernels/library.cuh"
// clang-format off
#include <cutlass/util/device_rmsnorm.h>
// clang-format on

namespace braze {

template <class Element>
const char* rms_norm(const long long* arguments, void* stream, bool /*uses_pdl*/) {
  using T = CutlassType<Element>;
  struct {
    T* result;
    const T* x;
    const T* gain;
    i64 rows, width, epsilon_bits;
  } call;
  memcpy(&call, arguments, sizeof call);
  f32 epsilon = 0;
  memcpy(&epsilon, &call.epsilon_bits, sizeof epsilon);

  const int width = int(call.width);
  const bool takes_vectors = kSame<Element, f16> && width % 8 == 0;
  const unsigned threads = std::min(1024, ((takes_vectors ? width / 8 : (width + 31) / 32) + 31) / 32 * 32);
  const i64 rows_at_once = INT_MAX / width;
  for (i64 first = 0; first < call.rows; first += rows_at_once) {
    const int rows = int(std::min(rows_at_once, call.rows - first));
    const cudaLaunchConfig_t config{unsigned(rows), threads, 0, static_cast<cudaStream_t>(stream)};
    T* result = call.result + first * width;
    const T* x = call.x + first * width;
    const cudaError_t error =
        takes_vectors ? cudaLaunchKernelEx(&config, cutlass::rmsnorm_twoPassAlgo_e8, reinterpret_cast<float4*>(result),
                                           reinterpret_cast<const float4*>(x),
                                           reinterpret_cast<const float4*>(call.gain), rows, width, epsilon)
                      : cudaLaunchKernelEx(&config, cutlass::rmsnorm_twoPassAlgo_e1<T>, result, x, call.gain, rows,
                                           width, epsilon);
    if (error != cudaSuccess) return failure_of(error);
  }
  return nullptr;
}

}  // namespace braze
