// Which rows of attention give zeros, on the GPU and on the CPU alike. A row's `peak` is its highest score that is no
// NaN, and its `total` is the sum of its weights: 0 if all its scores are -inf, and NaN if any is NaN or +inf.
#pragma once

#include "braze/backends/codegen/kernels/attention_head.h"

namespace braze {

// Whether a product is infinite, as it is once narrowing has overflowed q or k. A row of -inf then looks like a masked
// one, so the mask is asked, about the keys from `skipped` into the band on, `stride` apart.
template <class Region, class Wide>
BRAZE_FN bool has_overflowed(const Head<Region>& head, int query, Wide peak, Wide total, int skipped = 0,
                             int stride = 1) {
  if (total != 0) return peak == op::infinity<Wide>();
  bool sees_a_key = false;
  for (int key = head.first_key(query) + skipped; key < head.end_key(query); key += stride) {
    sees_a_key |= head.score(query, key, 0) != -op::infinity<Wide>();
  }
  return sees_a_key;
}

template <class Region, class Wide>
BRAZE_FN bool asks_for_zeros(Wide peak, Wide total) {
  const bool is_masked = total == 0 && peak == -op::infinity<Wide>();
  return (Region::kZeroMaskedRows && is_masked) || (Region::kZeroNanRows && total != total);
}

// For a thread that has the row to itself.
template <class Region, class Wide>
BRAZE_FN bool gives_zeros(const Head<Region>& head, int query, Wide peak, Wide total) {
  if (head.keys() == 0) return true;
  return asks_for_zeros<Region>(peak, total) && !(Region::kIsNarrowed && has_overflowed(head, query, peak, total));
}

}  // namespace braze
