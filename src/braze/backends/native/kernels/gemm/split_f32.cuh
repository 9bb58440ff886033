// An f32 as the exact sum of three bf16s, so that the tensor cores can multiply it.
//
// Of the nine products of two such sums, three are together under 2^-23 of the whole, and are left out. The low term
// then meets only the other side's high one, which is 0 only for 0. So an infinity or a NaN goes there, where it can't
// meet a 0 or a term of the wrong sign, and leaves a 1 of its sign as the high term.
#pragma once

#include "braze/backends/native/kernels/common/platform.cuh"

namespace braze {

enum SplitTerm { kHighTerm, kMiddleTerm, kLowTerm, kSplitTerms };

struct SplitPair {
  u32 terms[kSplitTerms];  // two bf16s each

  BRAZE_FN SplitPair(f32 first, f32 second) {
    const f32 x = finite(first), y = finite(second);
    // Without saturation the largest floats would round to infinity.
    asm("cvt.rn.satfinite.bf16x2.f32 %0, %1, %2;" : "=r"(terms[kHighTerm]) : "f"(y), "f"(x));
    terms[kMiddleTerm] = to_half2<bf16>(x - term(kHighTerm, 0), y - term(kHighTerm, 1));
    terms[kLowTerm] = to_half2<bf16>(first - term(kHighTerm, 0) - term(kMiddleTerm, 0),
                                     second - term(kHighTerm, 1) - term(kMiddleTerm, 1));
  }

 private:
  static BRAZE_FN f32 finite(f32 x) { return op::fabs(x) < op::infinity<f32>() ? x : ::copysignf(1, x); }
  BRAZE_FN f32 term(int which, int half) const {
    return float_of_bits(half == 0 ? terms[which] << 16 : terms[which] & 0xFFFF0000);
  }
};

}  // namespace braze
