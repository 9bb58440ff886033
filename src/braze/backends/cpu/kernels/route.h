// graph.h's RouteOp, as one task: it is little beside the experts' products.
#pragma once

#include "braze/backends/cpu/kernels/platform.h"

namespace braze {

template <class Region>
BRAZE_FN void choose_experts(const Region& region, i64 token) {
  f32 scores[Region::kExperts];
  bool is_taken[Region::kExperts] = {};
  BRAZE_LANES(Region::kExperts) {
    const f32 logit = read(region.logits() + token * Region::kExperts + lane);
    scores[lane] = logit == logit ? logit : -op::infinity<f32>();
  }
  for (int choice = 0; choice < Region::kChoices; ++choice) {
    int best = -1;
    BRAZE_LANES(Region::kExperts) {
      if (!is_taken[lane] && (best < 0 || scores[lane] > scores[best])) best = lane;
    }
    is_taken[best] = true;
    region.chosen()[token * Region::kChoices + choice] = best;
  }
}

template <CpuRouteConfig C, class Region>
BRAZE_FN void skeleton(const Region region, i64 /*task*/) {
  const int count = int(region.tokens()) * Region::kChoices;
  for (i64 token = 0; token < region.tokens(); ++token) choose_experts(region, token);
  int next[Region::kExperts + 1] = {};
  for (int i = 0; i < count; ++i) ++next[region.chosen()[i] + 1];
  BRAZE_LANES(Region::kExperts) region.ends()[lane] = next[lane + 1] += next[lane];
  for (int i = 0; i < count; ++i) {
    const int expert = region.chosen()[i];
    const int slot = region.slots()[i] = next[expert]++;
    region.sorted_tokens()[slot] = i / Region::kChoices;
    region.sorted_experts()[slot] = expert;
  }
}

}  // namespace braze
