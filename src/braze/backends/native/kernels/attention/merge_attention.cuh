// Ends the sequences that decode_attention shared among several blocks. `spans` has each one's first slot and its
// number of parts.
#pragma once

#include "braze/backends/native/kernels/attention/partial_result.cuh"

namespace braze {

template <MergeAttentionConfig C, class Region>
BRAZE_FN void skeleton(const Region& region) {
  using Partial = PartialResult<Region>;
  const u32 item = blockIdx.x * C.threads + threadIdx.x;
  const int column = item % Partial::kPerHead * 4, head = item / Partial::kPerHead % Region::kHeads;
  const int index = item / (Partial::kPerHead * Region::kHeads);
  if (index >= region.sequences()) return;
  const Sequence sequence = sequence_at(region, index);
  // One block's wait keeps the launch from ending before the one before it.
  if (sequence.rows == 1 || blockIdx.x == 0) pdl_wait();
  if (sequence.rows != 1) return;
  int span[2];
  load<2, 2>(span, region.spans() + 2 * index);
  if (span[1] == 1) return;
  const auto row_of = [&](int part) BRAZE_INLINE { return Partial::in_slot(region, span[0] + part, head); };
  Partial::merged(span[1], column, row_of).finish({region, head, sequence}, 0, column);
}

}  // namespace braze
