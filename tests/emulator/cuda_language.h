// What CUDA adds to C++, for a kernel that the host's compiler builds. The driver has the functions behind it.
#pragma once

// NOLINTBEGIN: the names are CUDA's
#define _GLIBCXX_INCLUDE_NEXT_C_HEADERS  // C's own, which take a tenth of the time
#include <math.h>
#include <string.h>

#include "machine.h"

#define __device__
#define __global__
#define __grid_constant__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define threadIdx emulated_place.thread
#define blockIdx emulated_place.block
#define gridDim emulated_place.grid
#define blockDim emulated_place.block_size

// Operands travel in 64 bits each.
template <class T>
EmulatedWord emulated_word(T value) {
  EmulatedWord word = 0;
  __builtin_memcpy(&word, &value, sizeof value);
  return word;
}

template <class T>
T emulated_value(EmulatedWord word) {
  T value;
  __builtin_memcpy(&value, &word, sizeof value);
  return value;
}

template <class T>
T __shfl_sync(unsigned mask, T value, int lane, int width = 32) {
  return emulated_value<T>(
      emulated_exchange(emulated_word(value), mask)[threadIdx.x % 32 / width * width + (lane & (width - 1))]);
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int bits) {
  return __shfl_sync(mask, value, threadIdx.x % 32 ^ bits);
}

template <class T>
T __shfl_up_sync(unsigned mask, T value, unsigned distance, int width = 32) {
  const unsigned lane = threadIdx.x % width;
  return __shfl_sync(mask, value, lane >= distance ? lane - distance : lane, width);
}

template <class T, class Fold>
T emulated_fold(T value, Fold fold) {
  const EmulatedWord* all = emulated_exchange(emulated_word(value));
  for (int lane = 0; lane < 32; ++lane) value = fold(value, emulated_value<T>(all[lane]));
  return value;
}

inline unsigned __ballot_sync(unsigned, bool holds) {
  return emulated_fold(unsigned(holds) << threadIdx.x % 32, [](unsigned a, unsigned b) { return a | b; });
}
inline bool __all_sync(unsigned mask, bool holds) { return __ballot_sync(mask, !holds) == 0; }
template <class T>
T __reduce_max_sync(unsigned, T value) {
  return emulated_fold(value, [](T a, T b) { return a < b ? b : a; });
}
template <class T>
T __reduce_min_sync(unsigned, T value) {
  return emulated_fold(value, [](T a, T b) { return b < a ? b : a; });
}
template <class T>
T __reduce_add_sync(unsigned, T value) {
  const T own = value;
  return emulated_fold(value, [](T a, T b) { return a + b; }) - own;  // the fold starts from its own
}
inline void __syncwarp() { emulated_exchange(0); }
inline void __syncthreads() { emulated_sync_block(); }

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned choices) {
  unsigned result = 0;
  for (int i = 0; i < 4; ++i)
    result |= ((EmulatedWord(high) << 32 | low) >> (choices >> 4 * i & 7) * 8 & 0xFF) << 8 * i;
  return result;
}
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __ffs(unsigned x) { return __builtin_ffs(x); }
inline float __fmul_rn(float a, float b) { return a * b; }
inline double __dmul_rn(double a, double b) { return a * b; }
inline float __fdividef(float a, float b) { return a / b; }
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline double rsqrt(double x) { return 1 / sqrt(x); }
inline EmulatedWord __cvta_generic_to_shared(const void* at) { return static_cast<const char*>(at) - emulated_smem; }
inline void* __cvta_shared_to_generic(EmulatedWord address) { return emulated_smem + address; }

// Threads take turns only where they wait.
template <class T>
T emulated_replace(T* at, T value) {
  const T old = *at;
  *at = value;
  return old;
}
template <class T>
T atomicAdd(T* at, auto value) {
  return emulated_replace<T>(at, *at + value);
}
template <class T>
T atomicOr(T* at, auto value) {
  return emulated_replace<T>(at, *at | value);
}
template <class T>
T atomicMax(T* at, auto value) {
  return emulated_replace<T>(at, *at < value ? value : *at);
}

template <class Region, class... Maps>
constexpr EmulatedKernel emulated_kernel_of(void (*)(Region, Maps...), auto kernel) {
  return {[](void** given) { decltype(kernel)()(*static_cast<Region*>(given[0]), *static_cast<Maps*>(given[1])...); },
          {sizeof(Region), (0 + ... + sizeof(Maps))}};
}
// NOLINTEND
