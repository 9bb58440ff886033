// A task is a tile of one head's queries, so the scores held at once grow with the keys and not with their square.
#pragma once

#include "braze/backends/cpu/kernels/dot_tile.h"

// This needs the platform first.
#include "braze/backends/codegen/kernels/zeroed_rows.h"

namespace braze {

// `count` rows of K or V from `first` on. Pages are copied together.
template <bool kIsValue, class Region>
BRAZE_FN auto key_rows(const Head<Region>& head, int first, int count, Task& task) {
  if constexpr (Region::kIsPaged) {
    constexpr int kSize = Region::kHeadSize;
    f32* copy = task.take_scratch<f32>(i64(count) * kSize);
    for (i64 key = 0; key < count; ++key) load<kSize, 1>(copy + key * kSize, head.template row<kIsValue>(first + key));
    return Matrix<f32>{copy, kSize, 1};
  } else {
    return from(kIsValue ? head.v() : head.k(), first, 0);
  }
}

// e^x for x up to 0, within 2 ulps, and 0 where that is subnormal. It has no branch and no call, so its loop
// vectorises.
BRAZE_FN f32 exp_of_negative(f32 x) {
  constexpr f32 kRounder = 0x1.8p23F;
  const f32 shifted = x * 1.44269504F + kRounder;
  const f32 whole = shifted - kRounder;
  const f32 r = x - whole * 0.693359375F + whole * 2.12194440e-4F;  // ln 2 in two parts, the first exact
  f32 series = 1 / 5040.0F;
  series = series * r + 1 / 720.0F;
  series = series * r + 1 / 120.0F;
  series = series * r + 1 / 24.0F;
  series = series * r + 1 / 6.0F;
  series = series * r + 0.5F;
  const f32 power = (series * r * r + r + 1) * float_of_bits((__builtin_bit_cast(unsigned, shifted) + 127) << 23);
  return x < -87 ? 0 : power;
}
BRAZE_FN f64 exp_of_negative(f64 x) { return op::exp(x); }

// A fold for each lane, and then of those.
template <class Total, class T, class Fold>
BRAZE_FN Total folded(const T* values, i64 begin, i64 end, Total identity, const Fold& fold) {
  Total parts[kVectorLanes];
  BRAZE_LANES(kVectorLanes) parts[lane] = identity;
  for (; begin + kVectorLanes <= end; begin += kVectorLanes) {
#pragma GCC unroll 1
    for (int lane = 0; lane < kVectorLanes; ++lane) parts[lane] = fold(parts[lane], Total(values[begin + lane]));
  }
  BRAZE_LANES(kVectorLanes) identity = fold(identity, parts[lane]);
  for (; begin < end; ++begin) identity = fold(identity, Total(values[begin]));
  return identity;
}

// `line` has a query's products with the `count` keys from `first` on, and is left with their weights.
template <class Region, class Wide>
BRAZE_FN void weigh(const Head<Region>& head, int query, Wide* __restrict line, i64 first, i64 count) {
  const i64 begin = op::min<i64>(op::max<i64>(head.first_key(query) - first, 0), count);
  const i64 end = op::max<i64>(head.end_key(query) - first, begin);
  for (i64 key = begin; key < end; ++key) line[key] = head.score(query, first + key, line[key]);
  const Wide peak =
      folded(line, begin, end, -op::infinity<Wide>(), [](Wide a, Wide b) BRAZE_INLINE { return b > a ? b : a; });
  const Wide shift = peak == -op::infinity<Wide>() ? Wide(0) : peak;
  for (i64 key = begin; key < end; ++key) line[key] = exp_of_negative(line[key] - shift);
  f64 total = folded(line, begin, end, 0.0, [](f64 a, f64 b) BRAZE_INLINE { return a + b; });
  if constexpr (Region::kHasSinks) total += op::exp(head.region.sink(head.batch) - shift);
  const bool zeroed = gives_zeros(head, query, peak, Wide(total));
  const auto inverse = Wide(1 / total);
  const Wide unseen = zeroed ? 0 : 0 * inverse;
  for (i64 key = 0; key < begin; ++key) line[key] = unseen;
  for (i64 key = begin; key < end; ++key) line[key] = zeroed ? 0 : line[key] * inverse;
  for (i64 key = end; key < count; ++key) line[key] = unseen;
}

template <CpuAttentionConfig C, class Region>
BRAZE_FN void skeleton(const Region region, Task task) {
  using Wide = typename Region::Accumulator;
  const i64 slots = query_slots<C.tile_rows>(region);
  const auto [sequence, top] = query_tile_at<C.tile_rows>(region, task.index % slots);
  if (!takes_query<Region>(sequence, top)) return;
  const Head<Region> head{region, task.index / slots, sequence};
  const int height = op::min<int>(C.tile_rows, head.rows() - top);
  // A row that sees no key still needs one, for its NaN to come through the product.
  const int first = op::max(op::min(head.first_key(top), head.keys() - 1), 0);
  const int keys = op::min(op::max(head.end_key(top + height - 1), first + 1), head.keys()) - first;
  const i64 width = region.columns();

  Wide* weights = task.take_scratch<Wide>(i64(height) * keys);
  Wide* mixed = task.take_scratch<Wide>(height * width);
  const auto q = widened<Wide>(from(head.q(), top, 0), height, region.depth(), task);
  const auto v = widened<Wide>(key_rows<true>(head, first, keys, task), keys, width, task);
  multiply_dense(task, q, transposed(key_rows<false>(head, first, keys, task)), weights, height, keys, region.depth());
  with_widest_vectors([=, top = top]() BRAZE_INLINE {
    for (int row = 0; row < height; ++row) weigh(head, top + row, weights + i64(row) * keys, first, keys);
  });
  multiply(task, Matrix<Wide>{weights, keys, 1}, v, mixed, height, width, keys);
  for (int row = 0; row < height; ++row) {
    for (i64 column = 0; column < width; column += Region::kLanes) {
      head.finish(top + row, column / Region::kLanes, mixed + row * width + column);
    }
  }
}

}  // namespace braze
