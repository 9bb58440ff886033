// Attention on the CUDA cores, for every type, size and alignment. A warp takes one query and up to `columns` columns
// of its result. It goes through the keys 32 at a time, a key to a lane, with a running softmax.
#pragma once

#include "braze/backends/native/kernels/attention/configs.h"
#include "braze/backends/native/kernels/common/platform.cuh"

// These need the platform first.
#include "braze/backends/codegen/kernels/kv_cache.h"
#include "braze/backends/codegen/kernels/zeroed_rows.h"

namespace braze {

template <PlainAttentionConfig C, class Region>
BRAZE_FN void skeleton(const Region& given) {
  using Wide = typename Region::Accumulator;
  constexpr int kShare = C.columns / kWarpSize;
  static_assert(Region::kLanes == 1);

  const i64 warp = i64(blockIdx.x) * C.warps + threadIdx.x / kWarpSize;
  const i64 bands = ceil_div(given.columns(), C.columns);
  const i64 batch = warp / bands / given.rows();
  if (batch >= given.batches()) return;
  const auto& region = as_attention(given, batch);
  const i64 query = warp / bands % region.rows();
  const int me = threadIdx.x % kWarpSize;
  const i64 my_column = warp % bands * C.columns + me;
  const auto q = region.q(batch);
  const auto k = region.k(batch);
  const auto v = region.v(batch);

  const Wide minus_infinity = -op::infinity<Wide>();
  Wide peak = minus_infinity;
  Wide total = 0;
  Wide mixed[kShare] = {};
  for (i64 first = 0; first < region.keys(); first += kWarpSize) {
    const int count = op::min<i64>(kWarpSize, region.keys() - first);
    Wide score = minus_infinity;
    if (me < count) {
      Wide product = 0;
      for (i64 d = 0; d < region.depth(); ++d) product += read(q.at(query, d)) * read(k.at(first + me, d));
      score = region.score(batch, query, first + me, product);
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
      BRAZE_LANES(kShare) {
        const i64 column = my_column + lane * kWarpSize;
        if (column < region.columns()) mixed[lane] += its_weight * read(v.at(first + key, column));
      }
    }
  }

  const bool zeroed = gives_zeros(region, batch, query, peak, total);
  BRAZE_LANES(kShare) {
    const Wide result = zeroed ? Wide(0) : mixed[lane] / total;
    const i64 column = my_column + lane * kWarpSize;
    if (column < region.columns()) region.finish(batch, query, column, &result);
  }
}

}  // namespace braze
