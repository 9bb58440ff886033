// The running softmax of flash attention, on scores in the accumulator layout that mma.sync and wgmma share: of each
// 16 x 8 tile, a thread holds two neighbouring columns of rows g and g + 8.
#pragma once

#include "braze/backends/native/kernels/attention/configs.h"
#include "braze/backends/native/kernels/common/platform.cuh"

// This needs the platform first.
#include "braze/backends/codegen/kernels/zeroed_rows.h"

namespace braze {

// Turns the products of a warp's 16 queries, from `top` on, into scores. A key outside the band gets -inf, and so does
// one that the sequence lacks, on either side.
template <class Region>
class TileScores {
 public:
  BRAZE_FN TileScores(const Head<Region>& head, int top)
      : head_(head),
        top_(top),
        clear_begin_(head.first_key(op::min(top + 15, head.rows() - 1))),
        clear_end_(head.end_key(op::min(top, head.rows() - 1))) {}

  template <int kTiles>
  BRAZE_FN void apply(f32 (&scores)[kTiles][4], int first_key) const {
    const int key = first_key + threadIdx.x % 4 * 2;
    const auto score_of = [&](int tile, int i) BRAZE_INLINE {
      if constexpr (Region::kOnlyScales) return scores[tile][i];
      return head_.score(query(i / 2), i64(key) + (tile * 8 + i % 2), scores[tile][i]);
    };
    if (first_key >= clear_begin_ && first_key + kTiles * 8 <= clear_end_) {
      BRAZE_UNROLL for (int tile = 0; tile < kTiles; ++tile) {
        BRAZE_LANES(4) scores[tile][lane] = score_of(tile, lane);
      }
      return;
    }
    constexpr bool kMasksFront = Region::kLimitsBefore || Region::kIsRagged;
    BRAZE_UNROLL for (int row = 0; row < 2; ++row) {
      const int begin = head_.first_key(query(row)) - key, end = head_.end_key(query(row)) - key;
      BRAZE_UNROLL for (int tile = 0; tile < kTiles; ++tile) {
        BRAZE_LANES(2) {
          const bool is_seen = (!kMasksFront || tile * 8 + lane >= begin) && tile * 8 + lane < end;
          scores[tile][2 * row + lane] = is_seen ? score_of(tile, 2 * row + lane) : -op::infinity<f32>();
        }
      }
    }
  }

 private:
  BRAZE_FN int query(int row) const {
    return op::min<int>(top_ + threadIdx.x % kWarpSize / 4 + 8 * row, head_.rows() - 1);
  }

  const Head<Region>& head_;
  int top_;
  int clear_begin_;  // the keys that all 16 see
  int clear_end_;
};

// What makes results of a thread's two rows of sums.
struct RowScales {
  f32 inverse[2];  // of the totals
  bool is_zeroed[2];

  BRAZE_FN f32 operator()(int row, f32 sum) const { return is_zeroed[row] ? 0.0F : sum * inverse[row]; }
};

// For the two rows of one thread.
template <class Region>
struct OnlineSoftmax {
  static constexpr f32 kLog2E = 1.4426950408889634F;
  // A plain scale is folded into the exponential, and scores stay raw products.
  static constexpr f32 kExponentScale = Region::kOnlyScales ? Region::kScale * kLog2E : kLog2E;
  // The peak follows the scores only once a weight would pass 2 to this power, so the results are seldom rescaled.
  static constexpr f32 kSlack = 8;

  struct LargerOf {
    static BRAZE_FN f32 combine(f32 a, f32 b) { return fmaxf(a, b); }
  };

  f32 peak[2] = {-op::infinity<f32>(), -op::infinity<f32>()};  // it passes over a NaN, which reaches the total
  f32 total[2] = {};                                           // of this thread's columns alone

  // While every key so far is masked, -inf minus -inf would poison what later keys add.
  static BRAZE_FN f32 shift_for(f32 peak) { return peak == -op::infinity<f32>() ? 0.0F : peak; }

  // Scores to weights. What was accumulated under the old peaks must then be rescaled by `decay`.
  template <int kTiles>
  BRAZE_FN void weigh(f32 (&scores)[kTiles][4], f32 (&decay)[2]) {
    BRAZE_UNROLL for (int row = 0; row < 2; ++row) {
      f32 highest[2] = {scores[0][2 * row], scores[0][2 * row + 1]};
      BRAZE_UNROLL for (int tile = 1; tile < kTiles; ++tile) {
        BRAZE_LANES(2) highest[lane] = fmaxf(highest[lane], scores[tile][2 * row + lane]);
      }
      const f32 new_peak = fold_lanes<LargerOf, 4>(fmaxf(highest[0], highest[1]));
      const f32 rise = (new_peak - peak[row]) * kExponentScale;
      decay[row] = rise > kSlack ? fast_exp2(-rise) : 1.0F;
      peak[row] = rise > kSlack ? new_peak : peak[row];
      const f32 shift = shift_for(peak[row]);
      f32 sums[2] = {total[row] * decay[row], 0};
      BRAZE_UNROLL for (int tile = 0; tile < kTiles; ++tile) {
        BRAZE_LANES(2) {
          f32& x = scores[tile][2 * row + lane];
          // A mask of -3.4e38 overflows if it is scaled before the peak is taken from it.
          x = fast_exp2(Region::kOnlyScales ? fmaf(x, kExponentScale, -shift * kExponentScale) : (x - shift) * kLog2E);
          sums[lane] += x;
        }
      }
      total[row] = sums[0] + sums[1];
    }
  }

  // The whole warp must call it.
  template <int kTiles>
  static BRAZE_FN void rescale(f32 (&mixed)[kTiles][4], const f32 (&decay)[2]) {
    if (__all_sync(kWholeWarp, decay[0] == 1 && decay[1] == 1)) return;
    BRAZE_UNROLL for (int tile = 0; tile < kTiles; ++tile) { BRAZE_LANES(4) mixed[tile][lane] *= decay[lane / 2]; }
  }

  // A row's total, with the sink's weight. With a folded scale the peak's own weight is 1 only to within the rounding
  // of the scaled peak. Where that is over 2^28, all of a row's weights may vanish in f16, which must not pass for
  // zeros.
  static BRAZE_FN f32 divisor(const Region& region, i64 batch, f32 peak, f32 total) {
    constexpr bool kMayVanish = Region::kOnlyScales && kSame<typename Region::Operand, f16>;
    if (kMayVanish && total < 0x1p-14F && peak != -op::infinity<f32>()) return op::not_a_number<f32>();
    if constexpr (Region::kHasSinks)
      return total + fast_exp2(region.sink(batch) * kLog2E - shift_for(peak) * kExponentScale);
    return total;
  }

  // For the warp's 16 queries, once all their keys are in. A row of -inf gives NaN, as its softmax would, unless the
  // model zeroes those.
  BRAZE_FN RowScales scales(const Head<Region>& head, int top) const {
    const int me = threadIdx.x % kWarpSize;
    RowScales scales;
    BRAZE_UNROLL for (int row = 0; row < 2; ++row) {
      const f32 sum = fold_lanes<op::Sum<f32>, 4>(total[row]);
      scales.is_zeroed[row] = asks_for_zeros<Region>(peak[row], sum);
      if constexpr (Region::kIsNarrowed) {
        const int query = op::min(top + me / 4 + 8 * row, head.rows() - 1);
        const bool overflowed = has_overflowed(head, query, peak[row], sum, me % 4, 4);
        scales.is_zeroed[row] &= fold_lanes<op::Sum<int>, 4>(int(overflowed)) == 0;
      }
      scales.inverse[row] = head.keys() == 0 ? 0.0F : __fdividef(1, divisor(head.region, head.batch, peak[row], sum));
    }
    return scales;
  }
};

}  // namespace braze
