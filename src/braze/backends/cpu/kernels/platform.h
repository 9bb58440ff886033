// What generated code needs on the CPU. It includes no system header, so a kernel builds in a fraction of a second.
#pragma once

#include "braze/plan/host_abi.h"
#include "braze/support/half.h"

#define BRAZE_INLINE __attribute__((always_inline))
#define BRAZE_FN inline BRAZE_INLINE
#define BRAZE_UNROLL
#define BRAZE_MATH(name) __builtin_##name

namespace braze {
BRAZE_FN float float_of_bits(unsigned bits) { return __builtin_bit_cast(float, bits); }
BRAZE_FN float inverse_root(float x) { return 1 / __builtin_sqrtf(x); }
BRAZE_FN double inverse_root(double x) { return 1 / __builtin_sqrt(x); }
}  // namespace braze

#include "braze/backends/codegen/scalar.h"

namespace braze {

template <int kLanes, int kAlignment, class Wide, class T>
BRAZE_FN void load(Wide* values, const T* from) {
  BRAZE_LANES(kLanes) values[lane] = read(from + lane);
}

template <int kLanes, int kAlignment, class T, class Wide>
BRAZE_FN void store(T* to, const Wide* values) {
  BRAZE_LANES(kLanes) to[lane] = narrow<T>(values[lane]);
}

struct Task {
  i64 index;
  void* scratch;
  const HostServices& services;
};

}  // namespace braze

// The region is copied so that the compiler knows that no store changes it.
#define BRAZE_KERNEL(skeleton)                                                                                \
  extern "C" void braze_kernel(const i64* arguments, i64 task, void* scratch, const HostServices* services) { \
    Region region;                                                                                            \
    __builtin_memcpy(&region, arguments, sizeof region);                                                      \
    skeleton<Schedule>(region, Task{task, scratch, *services});                                               \
  }
