// What generated code needs on the GPU. It includes no CUDA header, so NVRTC builds a lean kernel in milliseconds.
#pragma once

#define BRAZE_INLINE __attribute__((always_inline))
#define BRAZE_FN __device__ __forceinline__
#define BRAZE_UNROLL _Pragma("unroll")
#define BRAZE_MATH(name) ::name

namespace braze {

struct f16 {
  unsigned short bits;
};

struct bf16 {
  unsigned short bits;
};

// What converts or multiplies these needs a target with `has_fp8`.
struct e4m3 {
  unsigned char bits;
};

// Neighbours along K. In memory and in the tensor cores' fragments they lie as one 16-bit float does.
struct e4m3x2 {
  unsigned short bits;
};

BRAZE_FN float widen(bf16 x) { return __uint_as_float(unsigned(x.bits) << 16); }

BRAZE_FN float widen(f16 x) {
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
  return wide;
}

BRAZE_FN f16 to_f16(float x) {
  f16 narrow;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(narrow.bits) : "f"(x));
  return narrow;
}

BRAZE_FN bf16 to_bf16(float x) {
  bf16 narrow;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(narrow.bits) : "f"(x));
  return narrow;
}

// Two f16s, from the low two codes.
BRAZE_FN unsigned e4m3_to_f16x2(unsigned codes) {
  unsigned pair;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(static_cast<unsigned short>(codes)));
  return pair;
}

// An outlier saturates. A NaN stays one, so that a fault shows.
BRAZE_FN unsigned to_e4m3x2(float low, float high) {
  unsigned short codes;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(codes) : "f"(high), "f"(low));
  return codes;
}

BRAZE_FN float widen(e4m3 x) { return widen(f16{static_cast<unsigned short>(e4m3_to_f16x2(x.bits))}); }
BRAZE_FN e4m3 to_e4m3(float x) { return {static_cast<unsigned char>(to_e4m3x2(x, 0))}; }

BRAZE_FN float fast_exp2(float x) {
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
  return power;
}

BRAZE_FN float float_of_bits(unsigned bits) { return __uint_as_float(bits); }
BRAZE_FN float rounded_product(float a, float b) { return __fmul_rn(a, b); }
BRAZE_FN double rounded_product(double a, double b) { return __dmul_rn(a, b); }
BRAZE_FN float inverse_root(float x) { return ::rsqrtf(x); }
BRAZE_FN double inverse_root(double x) { return ::rsqrt(x); }

}  // namespace braze

#include "braze/backends/codegen/packed_matrix.h"
#include "braze/backends/codegen/scalar.h"
#include "braze/backends/native/kernels/common/configs.h"

namespace braze {

constexpr unsigned kWholeWarp = 0xFFFFFFFFU;

// Two 16-bit floats in a register, rounded by one instruction.
template <class Half>
BRAZE_FN u32 to_half2(f32 low, f32 high) {
  u32 pair;
  if constexpr (kSame<Half, f16>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
}

// Between pointers and the addresses that PTX has for shared memory.
BRAZE_FN u32 shared_address(const void* pointer) { return u32(__cvta_generic_to_shared(pointer)); }

template <class T>
BRAZE_FN T* in_smem(u32 address) {
  return static_cast<T*>(__cvta_shared_to_generic(address));
}

// Memory moved by one instruction.
template <int kBytes>
struct alignas(kBytes) Words {
  u32 word[kBytes / 4];
};

template <class T, int kAlignment>
constexpr int kAccessBytes = kAlignment * sizeof(T) < 16 ? kAlignment * sizeof(T) : 16;

// A vector as it lies in memory. Holding it takes few registers, and nothing waits for the load until it is widened.
template <class T, int kLanes>
struct RawVector {
  static constexpr int kBytes = kAccessBytes<T, kLanes>;
  static constexpr int kParts = kLanes * sizeof(T) / kBytes;
  Words<kBytes> parts[kParts];

  static BRAZE_FN RawVector at(const T* from) {
    RawVector raw;
    BRAZE_LANES(kParts) raw.parts[lane] = reinterpret_cast<const Words<kBytes>*>(from)[lane];
    return raw;
  }

  // For data that is read once: it is the first to leave the caches.
  static BRAZE_FN RawVector streamed_from(const T* from) {
    if constexpr (kBytes < 16) {
      return at(from);
    } else {
      RawVector raw;
      BRAZE_LANES(kParts) {
        u32* word = raw.parts[lane].word;
        asm volatile("ld.global.cs.v4.u32 {%0, %1, %2, %3}, [%4];"
                     : "=r"(word[0]), "=r"(word[1]), "=r"(word[2]), "=r"(word[3])
                     : "l"(reinterpret_cast<const Words<kBytes>*>(from) + lane));
      }
      return raw;
    }
  }

  template <class Wide>
  BRAZE_FN void widen_into(Wide* values) const {
    T elements[kLanes];
    memcpy(elements, parts, sizeof elements);
    BRAZE_LANES(kLanes) values[lane] = read(elements + lane);
  }
};

// `from` is aligned to kAlignment elements.
template <int kLanes, int kAlignment, class Wide, class T>
BRAZE_FN void load(Wide* values, const T* from) {
  if constexpr (kAlignment * sizeof(T) < 4) {
    BRAZE_LANES(kLanes) values[lane] = read(from + lane);
  } else {
    BRAZE_UNROLL for (int first = 0; first < kLanes; first += kAlignment) {
      RawVector<T, kAlignment>::at(from + first).widen_into(values + first);
    }
  }
}

template <int kLanes, int kAlignment, class T, class Wide>
BRAZE_FN void store(T* to, const Wide* values) {
  constexpr int kBytes = kAccessBytes<T, kAlignment>;
  if constexpr (kBytes < 4 || kBytes == sizeof(T)) {
    BRAZE_LANES(kLanes) to[lane] = narrow<T>(values[lane]);
  } else {
    constexpr int kStep = kBytes / sizeof(T);
    BRAZE_UNROLL for (int first = 0; first < kLanes; first += kStep) {
      Words<kBytes> words;
      if constexpr (kIsHalf<T>) {
        BRAZE_LANES(kStep / 2) words.word[lane] = to_half2<T>(values[first + 2 * lane], values[first + 2 * lane + 1]);
      } else if constexpr (kSame<T, e4m3>) {
        BRAZE_LANES(kStep / 4) {
          const Wide* four = values + first + 4 * lane;
          words.word[lane] = to_e4m3x2(four[0], four[1]) | to_e4m3x2(four[2], four[3]) << 16;
        }
      } else {
        T elements[kStep];
        BRAZE_LANES(kStep) elements[lane] = T(values[first + lane]);
        memcpy(&words, elements, kBytes);
      }
      *reinterpret_cast<Words<kBytes>*>(to + first) = words;
    }
  }
}

// The sum of the vectors at where(0), where(1) and so on, in that order.
template <int kParts, int kLanes, class Where>
BRAZE_FN void add_parts(f32 (&total)[kLanes], const Where& where) {
  load<kLanes, kLanes>(total, where(0));
  BRAZE_UNROLL for (int part = 1; part < kParts; ++part) {
    f32 values[kLanes];
    load<kLanes, kLanes>(values, where(part));
    BRAZE_LANES(kLanes) total[lane] += values[lane];
  }
}

// A barrier for kThreads of a block. Number 0 is __syncthreads's.
template <int kThreads>
BRAZE_FN void named_barrier_sync(int number) {
  asm volatile("bar.sync %0, %1;" ::"r"(number), "n"(kThreads) : "memory");
}

template <int kThreads>
BRAZE_FN void named_barrier_arrive(int number) {
  asm volatile("bar.arrive %0, %1;" ::"r"(number), "n"(kThreads) : "memory");
}

BRAZE_FN void keep_greatest(i64* to, i64 value) { atomicMax(to, value); }

// The value that lane `source` holds. The whole warp must call it.
template <class T>
BRAZE_FN T shuffle(T value, int source) {
  return T(__shfl_sync(kWholeWarp, +value, source));  // the plus promotes a narrow integer
}

// Folds over each group of kWidth neighbouring lanes. All of a group end with the same bits.
template <class Fold, int kWidth, class T>
BRAZE_FN T fold_lanes(T value) {
  BRAZE_UNROLL for (int distance = kWidth / 2; distance > 0; distance /= 2) {
    value = Fold::combine(value, T(__shfl_xor_sync(kWholeWarp, +value, distance)));
  }
  return value;
}

// The sum of this lane's value and those of the warp's lanes before it.
template <class T>
BRAZE_FN T sum_through_lane(T value) {
  BRAZE_UNROLL for (int distance = 1; distance < kWarpSize; distance *= 2) {
    const T earlier = __shfl_up_sync(kWholeWarp, value, distance);
    if (threadIdx.x % kWarpSize >= distance) value += earlier;
  }
  return value;
}

// One thread's running fold, which all its lanes share.
template <template <class> class FoldOf, class T, int kLanes>
struct Total {
  using Fold = FoldOf<T>;
  T value = Fold::identity();

  BRAZE_FN T add(int /*lane*/, T x) { return value = Fold::combine(value, x); }
};

// With PDL, programmatic dependent launch, a kernel may start while the one before it runs. These do nothing on a GPU
// that lacks it, or in a kernel that was launched plainly.
BRAZE_FN void pdl_launch_dependents() {
#if BRAZE_HAS_PDL
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// A thread may read only weights, and write nothing, until it has called this.
BRAZE_FN void pdl_wait() {
#if BRAZE_HAS_PDL
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

template <LaunchConfig L>
BRAZE_FN void enter_kernel() {
  if constexpr (!L.defers_pdl_signal) pdl_launch_dependents();
  if constexpr (!L.defers_pdl_wait) pdl_wait();
}

}  // namespace braze

// A generated source defines Region and kConfig, and ends with this, or with tma.cuh's form of it.
#define BRAZE_ENTRY(symbol)                          \
  constexpr LaunchConfig kLaunch = kConfig.launch(); \
  extern "C" __global__ void __launch_bounds__(kLaunch.threads, kLaunch.blocks_per_sm) symbol

#define BRAZE_KERNEL(symbol)                                   \
  BRAZE_ENTRY(symbol)(const __grid_constant__ Region region) { \
    enter_kernel<kLaunch>();                                   \
    skeleton<kConfig>(region);                                 \
  }
