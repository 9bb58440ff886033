// Attention over part of the keys, and how such parts become the whole.
#pragma once

#include "braze/backends/native/kernels/attention/online_softmax.cuh"

namespace braze {

// Four columns of one head's result, before it is divided by `total`.
template <class Region>
struct PartialResult {
  static constexpr int kSize = Region::kHeadSize, kFloats = partial_floats(kSize), kPerHead = kSize / 4;

  f32 values[4];
  f32 peak_and_total[4];

  // In the order of the parts.
  template <int kParts, class RowOf>
  static BRAZE_FN PartialResult merged(int column, const RowOf& row_of) {
    f32 peak = -op::infinity<f32>();
    BRAZE_LANES(kParts) peak = fmaxf(peak, row_of(lane)[kSize]);
    const f32 shift = peak == -op::infinity<f32>() ? 0.0F : peak;
    PartialResult result{{}, {peak}};
    BRAZE_UNROLL for (int part = 0; part < kParts; ++part) {
      f32 theirs[4];
      f32 their_peak_and_total[2];
      load<4, 4>(theirs, row_of(part) + column);
      load<2, 2>(their_peak_and_total, row_of(part) + kSize);
      const f32 weight = fast_exp2((their_peak_and_total[0] - shift) * OnlineSoftmax<Region>::kExponentScale);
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

  BRAZE_FN void finish(const Region& region, i64 head, int column) const {
    f32 results[4];
    BRAZE_LANES(4) results[lane] = values[lane] / OnlineSoftmax<Region>::divisor(peak_and_total[1]);
    BRAZE_LANES(4 / Region::kLanes)
    region.finish(head, 0, column / Region::kLanes + lane, results + lane * Region::kLanes);
  }
};

// Ends a decode_attention that left `parts` rows for each head.
template <MergeAttentionConfig C, class Region>
BRAZE_FN void skeleton(const Region& region) {
  using Partial = PartialResult<Region>;
  const u32 item = blockIdx.x * MergeAttentionConfig::kThreads + threadIdx.x;
  const i64 head = item / Partial::kPerHead;
  const int column = item % Partial::kPerHead * 4;
  if (head >= region.batches()) return;
  const f32* rows = region.parts() + head * C.parts * Partial::kFloats;
  const auto row_of = [&](int part) BRAZE_INLINE { return rows + part * Partial::kFloats; };
  Partial::template merged<C.parts>(column, row_of).finish(region, head, column);
}

}  // namespace braze
