// For the norm of a new token's head, within the kernel that attends or appends.
#pragma once

#include "braze/backends/native/kernels/common/platform.cuh"

namespace braze {

// The sum of term(vector, values) over a head's kVectors vectors, in each lane of `total`. As many neighbouring threads
// call it together, each with its `own`.
template <int kVectors, int kLanes, class Term>
BRAZE_FN void head_sum(f32 (&total)[kLanes], i64 own, const Term& term) {
  constexpr int kTeam = (kVectors | kWarpSize) & -(kVectors | kWarpSize);  // the largest power of two in both
  f32 sum = 0;
  BRAZE_UNROLL for (int first = 0; first < kVectors; first += kTeam) {
    f32 values[kLanes];
    term(kTeam == kVectors ? own : first + own % kTeam, values);
    BRAZE_LANES(kLanes) sum += values[lane];
  }
  const u32 team = kWholeWarp >> (kWarpSize - kTeam) << (threadIdx.x % kWarpSize / kTeam * kTeam);
  BRAZE_UNROLL for (int distance = kTeam / 2; distance > 0; distance /= 2) sum += __shfl_xor_sync(team, sum, distance);
  BRAZE_LANES(kLanes) total[lane] = sum;
}

}  // namespace braze
