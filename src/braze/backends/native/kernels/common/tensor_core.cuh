// The PTX that warp-level tensor-core kernels are made of, on sm_80 and later.
//
// In a fragment of mma.m16n8k16, lane 4g + t holds rows g and g + 8, and columns 2t and 2t + 1 (and, of A, those plus
// 8).
#pragma once

#include "braze/backends/native/kernels/common/platform.cuh"

namespace braze {

// Starts copying 16 bytes to shared memory. If they don't exist, it reads nothing and writes zeros.
BRAZE_FN void cp_async(u32 to, const void* from, bool exists) {
  asm volatile(
      "{ .reg .pred absent; setp.eq.b32 absent, %2, 0; cp.async.cg.shared.global [%0], [%1], 16, absent; }" ::"r"(to),
      "l"(from), "r"(int(exists))
      : "memory");
}

BRAZE_FN void prefetch_to_l1(const void* line) { asm volatile("prefetch.global.L1 [%0];" ::"l"(line)); }
BRAZE_FN void prefetch_to_l2(const void* line) { asm volatile("prefetch.global.L2 [%0];" ::"l"(line)); }

BRAZE_FN void cp_async_commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits until at most kPending of this thread's committed groups are under way.
template <int kPending>
BRAZE_FN void cp_async_wait() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

// In a ring of kStages.
template <int kStages>
BRAZE_FN int next_stage(int stage) {
  return stage + 1 < kStages ? stage + 1 : 0;
}

// Four 8 x 8 matrices. Lanes 8i to 8i + 7 give the addresses of the rows of matrix i.
BRAZE_FN void ldmatrix(u32 (&fragment)[4], u32 row_address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(fragment[0]), "=r"(fragment[1]), "=r"(fragment[2]), "=r"(fragment[3])
               : "r"(row_address)
               : "memory");
}

BRAZE_FN void ldmatrix_transposed(u32 (&fragment)[4], u32 row_address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(fragment[0]), "=r"(fragment[1]), "=r"(fragment[2]), "=r"(fragment[3])
               : "r"(row_address)
               : "memory");
}

// From sm_90 on.
BRAZE_FN void stmatrix(u32 row_address, const u32 (&fragment)[4]) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row_address), "r"(fragment[0]),
               "r"(fragment[1]), "r"(fragment[2]), "r"(fragment[3])
               : "memory");
}

// sums[16, 8] += a[16, 16] b[16, 8]
template <class Half>
BRAZE_FN void mma(f32 (&sums)[4], const u32 (&a)[4], u32 b_low, u32 b_high) {
#define BRAZE_MMA(k, type)                                                   \
  asm("mma.sync.aligned.m16n8k" k ".row.col.f32." type "." type              \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])           \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b_low), "r"(b_high))
  if constexpr (kSame<Half, f16>) {
    BRAZE_MMA("16", "f16");
  } else if constexpr (kSame<Half, e4m3x2>) {
    BRAZE_MMA("32", "e4m3");
  } else {
    BRAZE_MMA("16", "bf16");
  }
#undef BRAZE_MMA
}

// Two neighbouring accumulator tiles are, once rounded, the A fragment of step `step` of the next product.
template <class Half, int kTiles>
BRAZE_FN void as_operand(u32 (&fragment)[4], const f32 (&sums)[kTiles][4], int step) {
  BRAZE_LANES(4) {
    const f32* pair = sums[2 * step + lane / 2] + lane % 2 * 2;
    fragment[lane] = to_half2<Half>(pair[0], pair[1]);
  }
}

}  // namespace braze
