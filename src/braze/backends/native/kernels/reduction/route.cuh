// graph.h's RouteOp. A warp chooses a token's experts, and a block sorts out the choices of one expert: they go after
// all those of lower experts, so it needs nothing from another block. With few tokens each block makes all the choices
// again, which saves a launch.
#pragma once

#include "braze/backends/native/kernels/common/platform.cuh"
#include "braze/backends/native/kernels/reduction/configs.h"

namespace braze {

// In the floats' order, and never 0.
BRAZE_FN u32 rank_of_logit(f32 logit) {
  const u32 bits = __float_as_uint(logit == logit ? logit + 0.0F : -op::infinity<f32>());
  return i32(bits) < 0 ? ~bits : bits | 1U << 31;
}

template <class Region>
BRAZE_FN void choose_experts(const Region& region, int token, i32* chosen) {
  constexpr int kExperts = Region::kExperts, kEach = ceil_div(kExperts, kWarpSize);
  const int me = threadIdx.x % kWarpSize;
  u32 ranks[kEach];
  BRAZE_LANES(kEach) {
    const int expert = lane * kWarpSize + me;
    const f32 logit = read(region.logits() + i64(token) * kExperts + op::min(expert, kExperts - 1));
    ranks[lane] = expert < kExperts ? rank_of_logit(logit) : 0;
  }
  for (int choice = 0; choice < Region::kChoices; ++choice) {
    u32 own = 0, place = 0;
    BRAZE_LANES(kEach) {
      if (ranks[lane] > own) place = lane * kWarpSize + me;
      own = op::max(own, ranks[lane]);
    }
    const u32 best = __reduce_max_sync(kWholeWarp, own);
    const int expert = __reduce_min_sync(kWholeWarp, own == best ? place : ~0U);
    BRAZE_LANES(kEach) ranks[lane] = lane * kWarpSize + me == expert ? 0 : ranks[lane];
    if (me == 0) chosen[token * Region::kChoices + choice] = expert;
  }
}

// Each warp takes a run of the choices.
template <int kWarps, class Region>
BRAZE_FN void sort_choices(const Region& region, const i32* chosen, int expert) {
  constexpr int kAtOnce = 8;
  __shared__ int counts[2][kWarps];
  const int me = threadIdx.x % kWarpSize, warp = threadIdx.x / kWarpSize;
  const int count = region.tokens() * Region::kChoices, run = ceil_div(count, kWarps * kWarpSize) * kWarpSize;
  const int end = op::min((warp + 1) * run, count);
  const auto for_each = [&](const auto& visit) BRAZE_INLINE {
    for (int first = warp * run; first < end; first += kAtOnce * kWarpSize) {
      int experts[kAtOnce];
      const auto index = [&](int lane) BRAZE_INLINE { return first + lane * kWarpSize + me; };
      BRAZE_LANES(kAtOnce) experts[lane] = index(lane) < end ? chosen[index(lane)] : Region::kExperts;
      BRAZE_LANES(kAtOnce) visit(index(lane), experts[lane]);
    }
  };

  int lower = 0, own = 0;
  for_each([&](int, int theirs) BRAZE_INLINE {
    lower += theirs < expert;
    own += theirs == expert;
  });
  lower = __reduce_add_sync(kWholeWarp, lower);
  own = __reduce_add_sync(kWholeWarp, own);
  if (me == 0) counts[0][warp] = lower, counts[1][warp] = own;
  __syncthreads();
  int next = 0;
  BRAZE_LANES(kWarps) next += counts[0][lane] + (lane < warp ? counts[1][lane] : 0);
  if (threadIdx.x == (kWarps - 1) * kWarpSize) region.ends()[expert] = next + own;
  if (own == 0) return;

  for_each([&](int index, int theirs) BRAZE_INLINE {
    const u32 lanes = __ballot_sync(kWholeWarp, theirs == expert);
    if (theirs == expert) {
      const int slot = next + __popc(lanes & ((1U << me) - 1));
      region.chosen()[index] = expert;
      region.slots()[index] = slot;
      region.sorted_tokens()[slot] = index / Region::kChoices;
      region.sorted_experts()[slot] = expert;
    }
    next += __popc(lanes);
  });
}

template <RouteConfig C, class Region>
BRAZE_FN void skeleton(const Region& region) {
  const int warp = threadIdx.x / kWarpSize;
  if constexpr (!C.sorts) {
    const int token = blockIdx.x * C.kWarps + warp;
    if (token < region.tokens()) choose_experts(region, token, region.unsorted());
  } else if (region.tokens() > C.kFewTokens) {
    sort_choices<C.kWarps>(region, region.unsorted(), blockIdx.x);
  } else {
    __shared__ i32 chosen[C.kFewTokens * Region::kChoices];
    for (int token = warp; token < region.tokens(); token += C.kWarps) choose_experts(region, token, chosen);
    __syncthreads();
    sort_choices<C.kWarps>(region, chosen, blockIdx.x);
  }
}

}  // namespace braze
