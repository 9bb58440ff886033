// Attention over part of the keys, and how such parts become the whole.
#pragma once

#include "braze/backends/native/kernels/attention/store_results.cuh"

namespace braze {

// Four columns of one head's result, before it is divided by `total`.
template <class Region>
struct PartialResult {
  using Softmax = OnlineSoftmax<Region>;
  static constexpr int kSize = Region::kHeadSize, kFloats = partial_floats(kSize), kPerHead = kSize / 4;

  f32 values[4];
  f32 peak_and_total[4];

  // In the order of the parts.
  template <class RowOf>
  static BRAZE_FN PartialResult merged(int parts, int column, const RowOf& row_of) {
    f32 peak = -op::infinity<f32>();
    _Pragma("unroll 9") for (int part = 0; part < parts; ++part) peak = fmaxf(peak, row_of(part)[kSize]);
    PartialResult result{{}, {peak}};
    _Pragma("unroll 9") for (int part = 0; part < parts; ++part) {
      f32 theirs[4];
      f32 their_peak_and_total[2];
      load<4, 4>(theirs, row_of(part) + column);
      load<2, 2>(their_peak_and_total, row_of(part) + kSize);
      const f32 weight = fast_exp2((their_peak_and_total[0] - Softmax::shift_for(peak)) * Softmax::kExponentScale);
      BRAZE_LANES(4) result.values[lane] += weight * theirs[lane];
      result.peak_and_total[1] += weight * their_peak_and_total[1];
    }
    return result;
  }

  // `put` takes an offset in the row, and four floats.
  template <class Put>
  BRAZE_FN void write(int column, const Put& put) const {
    put(column, values);
    if (column == 0) put(kSize, peak_and_total);
  }

  BRAZE_FN void finish(const Head<Region>& head, int query, int column) const {
    const f32 divisor = Softmax::divisor(head.region, head.batch, peak_and_total[0], peak_and_total[1]);
    f32 results[4];
    BRAZE_LANES(4) results[lane] = values[lane] / divisor;
    finish_four(head, query, column, results);
  }

  // Where parts wait between two launches: [slots, heads, kFloats].
  static BRAZE_FN auto* in_slot(const Region& region, int slot, int head) {
    return region.parts() + (i64(slot) * Region::kHeads + head) * kFloats;
  }
};

}  // namespace braze
