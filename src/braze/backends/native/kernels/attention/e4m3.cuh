// From an FP8 cache, which has no scale, to the operands of the tensor cores.
#pragma once

#include "braze/backends/native/kernels/common/platform.cuh"

namespace braze {

// Four codes as two pairs, exactly.
template <class Half>
BRAZE_FN void widen_e4m3x4(u32 (&pairs)[2], u32 codes) {
  BRAZE_LANES(2) {
    const u32 pair = e4m3_to_f16x2(codes >> 16 * lane);
    pairs[lane] = kSame<Half, f16> ? pair : to_half2<Half>(widen(f16{u16(pair)}), widen(f16{u16(pair >> 16)}));
  }
}

// Codes as the 16 bytes that they make in type T. Zeros, unless they exist.
template <class T>
BRAZE_FN Words<16> widened_vector(const e4m3* from, bool exists) {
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
