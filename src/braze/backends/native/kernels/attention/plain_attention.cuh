// Attention on the CUDA cores, for every type, size and alignment. A warp takes one query and up to `columns` columns
// of its result. It goes through the keys 32 at a time, a key to a lane, with a running softmax.
#pragma once

#include "braze/backends/native/kernels/attention/configs.h"
#include "braze/backends/native/kernels/common/platform.cuh"

// This needs the platform first.
#include "braze/backends/codegen/kernels/zeroed_rows.h"

namespace braze {

template <PlainAttentionConfig C, class Region>
BRAZE_FN void skeleton(const Region& region) {
  using Wide = typename Region::Accumulator;
  constexpr int kShare = C.columns / kWarpSize;
  static_assert(Region::kLanes == 1);

  const i64 warp = i64(blockIdx.x) * C.warps + threadIdx.x / kWarpSize;
  const i64 bands = ceil_div(region.columns(), C.columns);
  const i64 batch = warp / bands / region.rows();
  if (batch >= region.batches()) return;
  const auto [sequence, query] = query_at(region, warp / bands % region.rows());
  if (!takes_query<Region>(sequence, query)) return;
  const Head<Region> head{region, batch, sequence};
  const int me = threadIdx.x % kWarpSize;
  const i64 my_column = warp % bands * C.columns + me;
  const auto* q = head.q().at(query, 0);
  const int end = head.end_key(query);

  const Wide minus_infinity = -op::infinity<Wide>();
  Wide peak = minus_infinity;
  Wide total = 0;
  Wide mixed[kShare] = {};
  for (int first = head.first_key(query); first < end; first += kWarpSize) {
    const int count = op::min(kWarpSize, end - first);
    Wide score = minus_infinity;
    if (me < count) {
      Wide product = 0;
      const auto* k = head.template row<false>(first + me);
      for (i64 d = 0; d < region.depth(); ++d) product += read(q + d) * read(k + d);
      score = head.score(query, first + me, product);
    }
    const Wide new_peak =
        op::max(peak, fold_lanes<op::Greatest<Wide>, kWarpSize>(score == score ? score : minus_infinity));
    // While every key so far is masked, -inf minus -inf would poison what later keys add.
    const Wide shift = new_peak == minus_infinity ? Wide(0) : new_peak;
    const Wide decay = op::exp(peak - shift);
    const Wide weight = op::exp(score - shift);
    peak = new_peak;
    total = total * decay + fold_lanes<op::Sum<Wide>, kWarpSize>(weight);
    BRAZE_LANES(kShare) mixed[lane] *= decay;
    for (int key = 0; key < count; ++key) {
      const Wide its_weight = shuffle(weight, key);
      const auto* v = head.template row<true>(first + key);
      BRAZE_LANES(kShare) {
        const i64 column = my_column + lane * kWarpSize;
        if (column < region.columns()) mixed[lane] += its_weight * read(v + column);
      }
    }
  }

  if constexpr (Region::kHasSinks) total += op::exp(region.sink(batch) - (peak == minus_infinity ? Wide(0) : peak));
  const bool zeroed = gives_zeros(head, query, peak, total);
  BRAZE_LANES(kShare) {
    const Wide result = zeroed ? Wide(0) : mixed[lane] / total;
    const i64 column = my_column + lane * kWarpSize;
    if (column < region.columns()) head.finish(query, column, &result);
  }
}

}  // namespace braze
