// The product of a tile of activations with a tile of packed weights.
//
// Eight neighbouring words, shifted alike, are a vector of one channel's codes, though not in the order of K. A few
// rows are put into that order, and meet the weights in registers. For more, the weights are put into K's, for BLAS.
#pragma once

#include "braze/backends/cpu/kernels/tile.h"
#include "braze/backends/cpu/kernels/vectors.h"

namespace braze {

constexpr int kChunkVectors = kChunkDepth / kVectorLanes;  // of one channel
constexpr int kFewRows = 16;

// Where along its chunk a lane of a channel's vector lies.
constexpr int depth_of(int bits, int vector, int lane) {
  const int within_eight = vector % 2 * 4 + lane / 4 * 2 + vector / 2 % 2;
  return within_eight + (bits == 4 ? lane % 4 * 16 + vector / 4 * 8 : lane % 4 * 8 + vector / 4 * 32);
}

template <class Weights>
BRAZE_FN Floats values_of(Words codes) {
  if constexpr (!Weights::kIsFloat) return __builtin_convertvector(codes, Floats);
  using Form = SmallFloat<Weights::kBits>;
  const Words magnitude = codes & (Form::kSign - 1);
  const auto subnormal = __builtin_bit_cast(Words, __builtin_convertvector(magnitude, Floats) * Form::kLeast);
  const Words bits = magnitude < Form::kFirstNormal ? subnormal : (magnitude << Form::kShift) + Form::kRebias;
  return __builtin_bit_cast(Floats, bits | (codes ^ magnitude) << (32 - Weights::kBits));
}

// Calls visit(channel, vectors) for each of the 16 channels of a strip's chunk.
template <class Weights, class Visitor>
BRAZE_FN void dequantize_chunk(const Weights& weights, i64 chunk, i64 strip, const Visitor& visit) {
  constexpr int kBits = Weights::kBits;
  constexpr int kGroups = Weights::kGroup < kChunkDepth ? kChunkDepth / Weights::kGroup : 1;
  f32 scales[kGroups][kStripChannels];
  f32 zeros[kGroups][kStripChannels];
  for (int i = 0; i < kGroups; ++i) {
    const i64 group = chunk * kChunkDepth / Weights::kGroup + i;
    BRAZE_LANES(kStripChannels) scales[i][lane] = weights.scale(group, strip * kStripChannels + lane);
    BRAZE_LANES(kStripChannels) zeros[i][lane] = weights.zero(group, strip * kStripChannels + lane);
  }
#pragma GCC unroll 1
  for (int channel = 0; channel < kStripChannels; ++channel) {
    const CodePlace origin = place_of_code(kBits, channel, 0);
    // The strip's next chunk is too far away for the processor to foresee. Each channel asks for its share.
    __builtin_prefetch(weights.chunk_at(chunk + 1, strip) + channel * chunk_words(kBits) / kStripChannels);
    Floats values[kChunkVectors];
#pragma GCC unroll 8
    for (int vector = 0; vector < kChunkVectors; ++vector) {
      const auto spread = [&](const f32(&table)[kGroups][kStripChannels]) BRAZE_INLINE {
        const auto at = [&](int lane) BRAZE_INLINE {
          return table[depth_of(kBits, vector, lane) * kGroups / kChunkDepth][channel];
        };
        return Floats{at(0), at(1), at(2), at(3), at(4), at(5), at(6), at(7)};
      };
      const CodePlace place = place_of_code(kBits, 0, depth_of(kBits, vector, 0));
      const Words words = *reinterpret_cast<const Words*>(weights.chunk_at(chunk, strip) + origin.word + place.word);
      const Words codes = words >> origin.shift >> place.shift & ((1 << kBits) - 1);
      values[vector] = (values_of<Weights>(codes) - spread(zeros)) * spread(scales);
    }
    visit(channel, values);
  }
}

template <int kTileColumns, class T, class Weights>
BRAZE_FN void packed_gemv(Matrix<T> a, const Weights& b, i64 first_strip, f32* result, i64 m, i64 n, i64 k) {
  const i64 strips = ceil_div(n, kStripChannels);
  Floats sums[kFewRows][kTileColumns];
  __builtin_memset(sums, 0, m * sizeof sums[0]);
  for (i64 chunk = 0; chunk * kChunkDepth < k; ++chunk) {
    Floats rows[kFewRows][kChunkVectors];
    for (i64 row = 0; row < m; ++row) {
      f32 in_order[kChunkDepth] = {};
      const i64 length = op::min<i64>(kChunkDepth, k - chunk * kChunkDepth);
      for (i64 i = 0; i < length; ++i) in_order[i] = read(a.at(row, chunk * kChunkDepth) + i);
#pragma GCC unroll 8
      for (int vector = 0; vector < kChunkVectors; ++vector) {
        const auto at = [&](int lane) BRAZE_INLINE { return in_order[depth_of(Weights::kBits, vector, lane)]; };
        rows[row][vector] = Floats{at(0), at(1), at(2), at(3), at(4), at(5), at(6), at(7)};
      }
    }
    for (i64 strip = 0; strip < strips; ++strip) {
      dequantize_chunk(b, chunk, first_strip + strip, [&](int channel, const Floats* w) BRAZE_INLINE {
        for (i64 row = 0; row < m; ++row) {
          const Floats* x = rows[row];
          sums[row][strip * kStripChannels + channel] += ((w[0] * x[0] + w[1] * x[1]) + (w[2] * x[2] + w[3] * x[3])) +
                                                         ((w[4] * x[4] + w[5] * x[5]) + (w[6] * x[6] + w[7] * x[7]));
        }
      });
    }
  }
  for (i64 row = 0; row < m; ++row) {
    for (i64 column = 0; column < n; ++column) result[row * n + column] = sum_of_lanes(sums[row][column]);
  }
}

// Whole strips and whole chunks, in scratch memory.
template <class Weights>
BRAZE_FN Matrix<f32> dequantized(const Weights& b, i64 first_strip, i64 n, i64 k, Task& task) {
  const i64 strips = ceil_div(n, kStripChannels);
  const i64 stride = ceil_div(k, kChunkDepth) * kChunkDepth;
  f32* tile = task.take_scratch<f32>(strips * kStripChannels * stride);
  for (i64 chunk = 0; chunk * kChunkDepth < k; ++chunk) {
    for (i64 strip = 0; strip < strips; ++strip) {
      dequantize_chunk(b, chunk, first_strip + strip, [&](int channel, const Floats* w) BRAZE_INLINE {
        f32* to = tile + (strip * kStripChannels + channel) * stride + chunk * kChunkDepth;
#pragma GCC unroll 64
        for (int i = 0; i < kChunkDepth; ++i) {
          to[depth_of(Weights::kBits, i / kVectorLanes, i % kVectorLanes)] = w[i / kVectorLanes][i % kVectorLanes];
        }
      });
    }
  }
  return {tile, 1, stride};
}

// result[m, n] = a[m, k] b[k, left : left + n], dense. The rows of `a` are contiguous, and `left` starts a strip.
template <int kTileColumns, class T, class Weights>
BRAZE_FN void multiply_packed(Task& task, Matrix<T> a, Weights b, i64 left, f32* result, i64 m, i64 n, i64 k) {
  const i64 first_strip = left / kStripChannels;
  if (m > kFewRows) {
    return multiply(task, widened<f32>(a, m, k, task), dequantized(b, first_strip, n, k, task), result, m, n, k);
  }
  const auto work = [=]() BRAZE_INLINE { packed_gemv<kTileColumns>(a, b, first_strip, result, m, n, k); };
  if (!try_wide_vectors(work)) work();
}

}  // namespace braze
