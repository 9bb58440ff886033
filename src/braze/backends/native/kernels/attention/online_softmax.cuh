// The running softmax of flash attention, on scores in the accumulator layout that mma.sync and wgmma share: of each
// 16 x 8 tile, a thread holds two neighbouring columns of rows g and g + 8.
#pragma once

#include "braze/backends/native/kernels/attention/configs.h"
#include "braze/backends/native/kernels/common/platform.cuh"

// These need the platform first.
#include "braze/backends/codegen/kernels/kv_cache.h"
#include "braze/backends/codegen/kernels/zeroed_rows.h"

namespace braze {

struct QueryBand {
  i64 batch;
  int top;
};

// This block's kQueries queries. A head's blocks are neighbours, so that they find its K and V in L2. With a cache the
// last queries see the most keys, so all heads start on those, and the short work fills the gaps at the end.
template <int kQueries, class Region>
BRAZE_FN QueryBand query_band(const Region& region) {
  const u32 blocks_per_head = ceil_div(region.rows(), kQueries);
  if constexpr (Region::kHasCache) {
    const u32 heads = region.batches();
    return {blockIdx.x % heads, int((blocks_per_head - 1 - blockIdx.x / heads) * kQueries)};
  }
  return {blockIdx.x / blocks_per_head, int(blockIdx.x % blocks_per_head * kQueries)};
}

// For the two rows of one thread.
template <class Region>
struct OnlineSoftmax {
  static constexpr f32 kLog2E = 1.4426950408889634F;
  // A plain scale is folded into the exponential, and scores stay raw products.
  static constexpr f32 kExponentScale = Region::kOnlyScales ? Region::kScale * kLog2E : kLog2E;

  struct LargerOf {
    static BRAZE_FN f32 combine(f32 a, f32 b) { return fmaxf(a, b); }
  };

  f32 peak[2];   // it passes over a NaN, which reaches the total
  f32 total[2];  // of this thread's columns alone

  template <int kTiles>
  BRAZE_FN void reset(f32 (&mixed)[kTiles][4]) {
    peak[0] = peak[1] = -op::infinity<f32>();
    total[0] = total[1] = 0;
    BRAZE_UNROLL for (int tile = 0; tile < kTiles; ++tile) { BRAZE_LANES(4) mixed[tile][lane] = 0; }
  }

  BRAZE_FN f32 lowest_peak() const { return fminf(peak[0], peak[1]); }

  // Products to scores. `query` is the thread's first row, and `first_key` the tile's first column.
  template <int kTiles>
  static BRAZE_FN void score(const Region& region, f32 (&scores)[kTiles][4], i64 batch, int query, int first_key) {
    const int key = first_key + threadIdx.x % 4 * 2;
    const int last_query = region.rows() - 1;
    if constexpr (Region::kHasCache) {
      if (region.sees(query, first_key + kTiles * 8 - 1) && region.sees(query + 8, first_key)) return;
      BRAZE_UNROLL for (int tile = 0; tile < kTiles; ++tile) {
        BRAZE_LANES(4) {
          if (!region.sees(query + lane / 2 * 8, key + tile * 8 + lane % 2)) scores[tile][lane] = -op::infinity<f32>();
        }
      }
      return;
    }
    const int queries[2] = {op::min(query, last_query), op::min(query + 8, last_query)};
    const auto score_of = [&](int tile, int i) BRAZE_INLINE {
      if constexpr (Region::kOnlyScales) return scores[tile][i];
      return region.score(batch, queries[i / 2], i64(key) + (tile * 8 + i % 2), scores[tile][i]);
    };
    if (first_key + kTiles * 8 <= int(region.keys())) {
      BRAZE_UNROLL for (int tile = 0; tile < kTiles; ++tile) {
        BRAZE_LANES(4) scores[tile][lane] = score_of(tile, lane);
      }
      return;
    }
    const int remaining = int(region.keys()) - key;
    BRAZE_UNROLL for (int tile = 0; tile < kTiles; ++tile) {
      BRAZE_LANES(4) scores[tile][lane] = tile * 8 + lane % 2 < remaining ? score_of(tile, lane) : -op::infinity<f32>();
    }
  }

  // Scores to weights. What was accumulated under the old peaks must then be multiplied by `decay`.
  template <int kTiles>
  BRAZE_FN void weigh(f32 (&scores)[kTiles][4], f32 (&decay)[2]) {
    BRAZE_UNROLL for (int row = 0; row < 2; ++row) {
      f32 new_peak = peak[row];
      BRAZE_UNROLL for (int tile = 0; tile < kTiles; ++tile) {
        new_peak = fmaxf(new_peak, fmaxf(scores[tile][2 * row], scores[tile][2 * row + 1]));
      }
      new_peak = fold_lanes<LargerOf, 4>(new_peak);
      // While every key so far is masked, -inf minus -inf would poison what later keys add.
      const f32 shift = new_peak == -op::infinity<f32>() ? 0.0F : new_peak;
      decay[row] = fast_exp2((peak[row] - shift) * kExponentScale);
      peak[row] = new_peak;
      f32 sum = 0;
      BRAZE_UNROLL for (int tile = 0; tile < kTiles; ++tile) {
        BRAZE_LANES(2) {
          f32& x = scores[tile][2 * row + lane];
          // A mask of -3.4e38 overflows if it is scaled before the peak is taken from it.
          x = fast_exp2(Region::kOnlyScales ? fmaf(x, kExponentScale, -shift * kExponentScale) : (x - shift) * kLog2E);
          sum += x;
        }
      }
      total[row] = total[row] * decay[row] + sum;
    }
  }

  template <int kTiles>
  static BRAZE_FN void scale_rows(f32 (&mixed)[kTiles][4], const f32 (&factors)[2]) {
    BRAZE_UNROLL for (int tile = 0; tile < kTiles; ++tile) { BRAZE_LANES(4) mixed[tile][lane] *= factors[lane / 2]; }
  }

  // With a folded scale the peak's own weight is 1 only to within the rounding of the scaled peak. Where that is over
  // 2^28, all of a row's weights may vanish in f16, which must not pass for a result of zeros.
  static BRAZE_FN f32 divisor(f32 total) {
    constexpr bool kMayVanish = Region::kOnlyScales && kSame<typename Region::Operand, f16>;
    return kMayVanish && total < 0x1p-14F ? op::not_a_number<f32>() : total;
  }

  // Divides by the rows' totals. A row of -inf gives NaN, as its softmax would, unless the model zeroes those.
  // `query` is the thread's first row.
  template <int kTiles>
  BRAZE_FN void normalize(const Region& region, f32 (&mixed)[kTiles][4], i64 batch, int query) const {
    BRAZE_UNROLL for (int row = 0; row < 2; ++row) {
      const f32 sum = fold_lanes<op::Sum<f32>, 4>(total[row]);
      bool zeroed = asks_for_zeros<Region>(peak[row], sum);
      if constexpr (Region::kIsNarrowed) {
        const int own = op::min<int>(query + 8 * row, region.rows() - 1);
        const bool overflowed = has_overflowed(region, batch, own, peak[row], sum, threadIdx.x % 4, 4);
        zeroed &= fold_lanes<op::Sum<int>, 4>(int(overflowed)) == 0;
      }
      zeroed |= region.keys() == 0;
      const f32 inverse = 1 / divisor(sum);
      BRAZE_UNROLL for (int tile = 0; tile < kTiles; ++tile) {
        BRAZE_LANES(2) mixed[tile][2 * row + lane] = zeroed ? 0.0F : mixed[tile][2 * row + lane] * inverse;
      }
    }
  }
};

// Hands a warp's 16 rows of results to the region's epilogue. They pass through `staging`, which is the warp's own,
// so that each thread ends with whole vectors.
template <class Region, int kTiles>
BRAZE_FN void finish_rows(const Region& region, const f32 (&results)[kTiles][4], f32* staging, i64 batch, i64 top) {
  constexpr int kStride = staging_stride(kTiles * 8);
  constexpr int kVectorsPerRow = kTiles * 8 / Region::kLanes;
  const int me = threadIdx.x % kWarpSize;
  BRAZE_UNROLL for (int tile = 0; tile < kTiles; ++tile) {
    BRAZE_UNROLL for (int row = 0; row < 2; ++row) {
      store<2, 2>(staging + (me / 4 + 8 * row) * kStride + tile * 8 + me % 4 * 2, results[tile] + 2 * row);
    }
  }
  __syncwarp();
  BRAZE_UNROLL for (int first = 0; first < 16 * kVectorsPerRow; first += kWarpSize) {
    const int row = (first + me) / kVectorsPerRow;
    const int vector = (first + me) % kVectorsPerRow;
    if (top + row >= region.rows() || vector * Region::kLanes >= region.columns()) continue;
    f32 values[Region::kLanes];
    load<Region::kLanes, Region::kLanes>(values, staging + row * kStride + vector * Region::kLanes);
    region.finish(batch, top + row, vector, values);
  }
  __syncwarp();
}

}  // namespace braze
