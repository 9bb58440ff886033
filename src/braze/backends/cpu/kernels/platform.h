// What generated code needs on the CPU. It includes no system header, so a kernel builds in a fraction of a second.
#pragma once

#include "braze/backends/cpu/kernels/configs.h"
#include "braze/plan/host_abi.h"
#include "braze/support/half.h"

#define BRAZE_INLINE __attribute__((always_inline))
#define BRAZE_FN inline BRAZE_INLINE
#define BRAZE_UNROLL
#define BRAZE_MATH(name) __builtin_##name

namespace braze {
BRAZE_FN float float_of_bits(unsigned bits) { return __builtin_bit_cast(float, bits); }

// For x up to 0. It has no branch and no call, so loops over it vectorise.
BRAZE_FN float fast_exp2(float x) {
  const float shifted = (x < -127 ? -127 : x) + 0x1.8p23F;  // rounds to an integer, left in the low bits
  const float f = (x < -127 ? -127 : x) - (shifted - 0x1.8p23F);
  float series = 1.5252734e-5F;
  series = series * f + 1.5403530e-4F;
  series = series * f + 1.3333558e-3F;
  series = series * f + 9.6181291e-3F;
  series = series * f + 5.5504109e-2F;
  series = series * f + 0.24022651F;
  series = series * f + 0.69314718F;
  return (series * f + 1) * float_of_bits((__builtin_bit_cast(unsigned, shifted) + 127) << 23);
}

// The flags forbid multiply-adds.
template <class T>
BRAZE_FN T rounded_product(T a, T b) {
  return a * b;
}

BRAZE_FN float inverse_root(float x) { return 1 / __builtin_sqrtf(x); }
BRAZE_FN double inverse_root(double x) { return 1 / __builtin_sqrt(x); }
}  // namespace braze

#include "braze/backends/codegen/packed_matrix.h"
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

BRAZE_FN void keep_greatest(i64* to, i64 value) {
  i64 seen = __atomic_load_n(to, __ATOMIC_RELAXED);
  while (seen < value && !__atomic_compare_exchange_n(to, &seen, value, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
  }
}

struct Task {
  i64 index;
  void* scratch;  // what is left of it
  const HostServices& services;

  BRAZE_FN operator i64() const { return index; }  // for skeletons that need no more

  template <class T>
  BRAZE_FN T* take_scratch(i64 count) {
    T* taken = static_cast<T*>(scratch);
    scratch = taken + count;
    return taken;
  }
};

}  // namespace braze

// Skeletons take the region by value, so that the compiler knows that no store changes it.
#define BRAZE_KERNEL(symbol)                                                                            \
  extern "C" void symbol(const i64* arguments, i64 task, void* scratch, const HostServices* services) { \
    skeleton<kConfig>(*reinterpret_cast<const Region*>(arguments), Task{task, scratch, *services});     \
  }
