// A KV cache of bytes holds E4M3 floats, with no scale. These need a target with `has_fp8`.
#pragma once

#include "braze/backends/native/kernels/common/platform.cuh"

namespace braze {

// Two f16s, from the low two codes.
BRAZE_FN u32 e4m3_to_f16x2(u32 codes) {
  u32 pair;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(u16(codes)));
  return pair;
}

// An outlier saturates. A NaN stays one, so that a fault shows.
BRAZE_FN u16 to_e4m3x2(f32 low, f32 high) {
  u16 codes;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(codes) : "f"(high), "f"(low));
  return codes;
}

// Four codes as two pairs, exactly.
template <class Half>
BRAZE_FN void widen_e4m3x4(u32 (&pairs)[2], u32 codes) {
  BRAZE_LANES(2) {
    const u32 pair = e4m3_to_f16x2(codes >> 16 * lane);
    pairs[lane] = kSame<Half, f16> ? pair : to_half2<Half>(widen(f16{u16(pair)}), widen(f16{u16(pair >> 16)}));
  }
}

// An element of K or V, in whichever type they are kept.
template <class T>
BRAZE_FN auto read_cached(const T* from) {
  if constexpr (kSame<T, u8>) {
    return widen(f16{u16(e4m3_to_f16x2(*from))});
  } else {
    return read(from);
  }
}

template <int kLanes, int kAlignment>
BRAZE_FN void store(u8* to, const f32* values) {
  if constexpr (kLanes % 4 != 0) {
    BRAZE_LANES(kLanes) to[lane] = u8(to_e4m3x2(values[lane], 0));
  } else {
    Words<kLanes> words;
    BRAZE_LANES(kLanes / 4) {
      const f32* four = values + 4 * lane;
      words.word[lane] = to_e4m3x2(four[0], four[1]) | u32(to_e4m3x2(four[2], four[3])) << 16;
    }
    *reinterpret_cast<Words<kLanes>*>(to) = words;
  }
}

// Codes as the 16 bytes that they make in type T. Zeros, unless they exist.
template <class T>
BRAZE_FN Words<16> widened_vector(const u8* from, bool exists) {
  constexpr int kCodes = 16 / sizeof(T);
  const Words<kCodes> codes = exists ? *reinterpret_cast<const Words<kCodes>*>(from) : Words<kCodes>{};
  Words<16> result;
  BRAZE_UNROLL for (int i = 0; i < kCodes / 4; ++i) {
    u32 pairs[2];
    if constexpr (kIsHalf<T>) {
      widen_e4m3x4<T>(pairs, codes.word[i]);
      BRAZE_LANES(2) result.word[2 * i + lane] = pairs[lane];
    } else {
      widen_e4m3x4<f16>(pairs, codes.word[i]);
      BRAZE_LANES(4) result.word[lane] = __float_as_uint(widen(f16{u16(pairs[lane / 2] >> lane % 2 * 16)}));
    }
  }
  return result;
}

}  // namespace braze
