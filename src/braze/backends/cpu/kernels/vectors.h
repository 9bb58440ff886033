// Vectors of eight lanes, which the compiler splits where the processor's are narrower.
#pragma once

#include "braze/backends/cpu/kernels/platform.h"

namespace braze {

constexpr int kVectorLanes = 8;

using Floats = f32 __attribute__((vector_size(4 * kVectorLanes)));
using Words = i32 __attribute__((vector_size(4 * kVectorLanes), aligned(4)));

BRAZE_FN Floats load_floats(const f32* from) {
  Floats values;
  __builtin_memcpy(&values, from, sizeof values);
  return values;
}

template <class Half>
BRAZE_FN Words load_bits(const Half* from) {
  return Words{from[0].bits, from[1].bits, from[2].bits, from[3].bits,
               from[4].bits, from[5].bits, from[6].bits, from[7].bits};
}

BRAZE_FN Floats load_floats(const bf16* from) { return __builtin_bit_cast(Floats, load_bits(from) << 16); }

// No arithmetic meets a subnormal, which would stall the processor.
BRAZE_FN Floats load_floats(const f16* from) {
  constexpr i32 kRebias = 112 << 23;
  const Words bits = load_bits(from);
  const Words magnitude = bits & 0x7FFF;
  const Words normal = (magnitude << 13) + kRebias + (magnitude >= 0x7C00 & kRebias);
  const auto subnormal = __builtin_bit_cast(Words, __builtin_convertvector(magnitude, Floats) * 0x1p-24F);
  return __builtin_bit_cast(Floats, (magnitude < 0x400 ? subnormal : normal) | (bits ^ magnitude) << 16);
}

BRAZE_FN Floats load_floats(const e4m3* from) {
  using Form = SmallFloat<8>;
  const Words bits = load_bits(from);
  const Words magnitude = bits & (Form::kSign - 1);
  const Words normal = ((magnitude << Form::kShift) + Form::kRebias) | (magnitude == Form::kSign - 1 & 0x7FC00000);
  const auto subnormal = __builtin_bit_cast(Words, __builtin_convertvector(magnitude, Floats) * Form::kLeast);
  return __builtin_bit_cast(Floats, (magnitude < Form::kFirstNormal ? subnormal : normal) | (bits ^ magnitude) << 24);
}

BRAZE_FN f32 sum_of_lanes(const Floats& values) {
  f32 sum = 0;
  BRAZE_LANES(kVectorLanes) sum += values[lane];
  return sum;
}

#ifdef __x86_64__
template <class Work>
__attribute__((target("avx2"))) void with_avx2(const Work& work) {
  work();
}

template <class Work>
__attribute__((target("avx512f,avx512vl,avx512dq,avx512bw"))) void with_avx512(const Work& work) {
  work();
}
#endif

// Calls `work`, built for the processor's wide vectors, if it has them. The operations and their order are the same as
// without, and so are the bits.
template <class Work>
BRAZE_FN bool try_wide_vectors(const Work& work) {
#ifdef __x86_64__
  if (!__builtin_cpu_supports("avx2")) return false;
  with_avx2(work);
#else
  work();
#endif
  return true;
}

template <class Work>
BRAZE_FN void with_wide_vectors(const Work& work) {
  if (!try_wide_vectors(work)) work();
}

// A third build of `work` pays only where it has long loops of arithmetic.
template <class Work>
BRAZE_FN void with_widest_vectors(const Work& work) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512bw")) return with_avx512(work);
#endif
  with_wide_vectors(work);
}

}  // namespace braze
