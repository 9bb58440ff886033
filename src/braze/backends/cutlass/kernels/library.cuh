// What every library built from CUTLASS has.
#pragma once

#include <cuda_runtime.h>
#include <cutlass/numeric_types.h>

#include <type_traits>

#include "braze/backends/native/kernels/common/platform.cuh"
#include "braze/plan/host_abi.h"

namespace braze {

template <class T>
using CutlassType =
    std::conditional_t<kSame<T, f16>, cutlass::half_t,
                       std::conditional_t<kSame<T, bf16>, cutlass::bfloat16_t,
                                          std::conditional_t<kSame<T, e4m3>, cutlass::float_e4m3_t, T>>>;

inline const char* failure_of(cudaError_t error) { return error == cudaSuccess ? nullptr : cudaGetErrorString(error); }

}  // namespace braze

#define BRAZE_LIBRARY_ENTRY(...)                                                                               \
  extern "C" [[gnu::visibility("default")]] const char* braze_kernel(const long long* arguments, void* stream, \
                                                                     bool uses_pdl) {                          \
    return __VA_ARGS__(arguments, stream, uses_pdl);                                                           \
  }                                                                                                            \
  static_assert(kSame<decltype(braze_kernel), LibraryEntry>);
