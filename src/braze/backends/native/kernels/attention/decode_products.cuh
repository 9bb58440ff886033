// The two products of decode attention on a warp's tile of 16 keys, for each type of cache. A block's queries
// are the rows of the first. The second is transposed, so that they are its 8 columns and it takes half the registers
// and half the time; the weights are its B operand just as the first leaves them.
#pragma once

#include "braze/backends/native/kernels/attention/e4m3.cuh"
#include "braze/backends/native/kernels/attention/mma_products.cuh"

namespace braze {

// The weighted sums of values. Of each 16 of a head's elements, lane 4g + t has two, for queries 2t and 2t + 1.
template <DecodeAttentionConfig C, class Half>
struct DecodeSums {
  static constexpr int kHalves = C.query_halves(), kSteps = C.depth() / 16;

  // `values` is the A fragment of these 16 elements.
  BRAZE_FN void add(int step, const u32 (&values)[4], const u32 (&weights)[4]) {
    BRAZE_LANES(kHalves) mma<Half>(sums[lane][step], values, weights[lane], weights[2 + lane]);
  }

  // `decay` is that of the softmax's rows g and g + 8. The whole warp must call it.
  BRAZE_FN void rescale(const f32 (&decay)[2]) {
    if (__all_sync(kWholeWarp, decay[0] == 1 && decay[kHalves - 1] == 1)) return;
    BRAZE_UNROLL for (int half = 0; half < kHalves; ++half) {
      f32 factors[2];
      BRAZE_LANES(2) factors[lane] = shuffle(decay[half], 4 * (threadIdx.x % 4 * 2 + lane));
      BRAZE_UNROLL for (int step = 0; step < kSteps; ++step) BRAZE_LANES(4) sums[half][step][lane] *= factors[lane % 2];
    }
  }

  // row_of(query) points into shared memory. The two elements are g and g + 8, or for an FP8 cache 2g and 2g + 1.
  BRAZE_FN void write(const auto& row_of) const {
    const int g = threadIdx.x % kWarpSize / 4;
    BRAZE_UNROLL for (int i = 0; i < 2 * kHalves; ++i) {
      const int query = i / 2 * 8 + threadIdx.x % 4 * 2 + i % 2;
      if (query >= C.queries()) continue;
      f32* row = row_of(query);
      BRAZE_UNROLL for (int column = 0; column < C.head_size; column += 16) {
        const f32 pair[] = {sums[i / 2][column / 16][i % 2], sums[i / 2][column / 16][2 + i % 2]};
        if constexpr (C.is_fp8) {
          store<2, 2>(row + column + 2 * g, pair);
        } else {
          row[column + g] = pair[0];
          if (column + 8 < C.head_size) row[column + 8 + g] = pair[1];
        }
      }
    }
  }

  f32 sums[kHalves][kSteps][4] = {};
};

template <DecodeAttentionConfig C, class Half, bool kIsFp8 = C.is_fp8>
struct DecodeProducts {
  static constexpr int kDepth = C.depth();
  using Tile = SwizzledTile<C.kTileKeys, kDepth>;

  // query(row) points into shared memory.
  BRAZE_FN void load_queries(const auto& query) {
    const int me = threadIdx.x % kWarpSize;
    const u32 mine = shared_address(query(me % 16) + me / 16 * 8);
    BRAZE_LANES(kDepth / 16) ldmatrix(queries[lane], mine + lane * 16 * sizeof(Half));
  }

  BRAZE_FN void score(f32 (&scores)[2][4], Tile keys) const {
    BRAZE_UNROLL for (int d = 0; d < kDepth / 16; ++d) {
      u32 b[4];
      load_keys(b, keys, 0, d);
      BRAZE_LANES(2) mma<Half>(scores[lane], queries[d], b[2 * lane], b[2 * lane + 1]);
    }
  }

  static BRAZE_FN void mix(DecodeSums<C, Half>& sums, const u32 (&weights)[4], Tile values) {
    const int me = threadIdx.x % kWarpSize;
    BRAZE_UNROLL for (int step = 0; step < kDepth / 16; ++step) {
      u32 a[4];
      ldmatrix_transposed(a, values.at(me % 8 + me / 16 * 8, step * 16 + me / 8 % 2 * 8));
      sums.add(step, a, weights);
    }
  }

  u32 queries[kDepth / 16][4];
};

// ldmatrix moves pairs of codes as if each were one element, and they are widened in registers. That shuffles each 16
// of a key's elements: lane t of a quad has 4t to 4t + 3. The queries are read in that order.
template <DecodeAttentionConfig C, class Half>
struct DecodeProducts<C, Half, true> {
  static constexpr int kDepth = C.depth();
  using Tile = SwizzledTile<C.kTileKeys, kDepth / 2>;

  BRAZE_FN void load_queries(const auto& query) {
    BRAZE_UNROLL for (int half = 0; half < 2; ++half) {
      const auto* mine = reinterpret_cast<const Words<8>*>(query(threadIdx.x % kWarpSize / 4 + 8 * half));
      BRAZE_LANES(kDepth / 16) {
        const Words<8> four = mine[4 * lane + threadIdx.x % 4];
        queries[lane][half] = four.word[0];
        queries[lane][2 + half] = four.word[1];
      }
    }
  }

  BRAZE_FN void score(f32 (&scores)[2][4], Tile keys) const {
    BRAZE_UNROLL for (int step = 0; step < kDepth / 32; ++step) {
      u32 codes[4];
      load_keys(codes, keys, 0, step);
      BRAZE_LANES(4) {
        u32 b[2];
        widen_e4m3x4<Half>(b, codes[lane]);
        mma<Half>(scores[lane / 2], queries[2 * step + lane % 2], b[0], b[1]);
      }
    }
  }

  // A register has two neighbouring elements of one key, and then those of the next.
  static BRAZE_FN void mix(DecodeSums<C, Half>& sums, const u32 (&weights)[4], Tile values) {
    BRAZE_UNROLL for (int step = 0; step < kDepth / 32; ++step) {
      u32 codes[4];
      u32 a[4][2];
      load_values(codes, values, 0, step * 16);
      BRAZE_LANES(4) widen_e4m3x4<Half>(a[lane], __byte_perm(codes[lane], 0, 0x3120));
      BRAZE_LANES(2) {
        sums.add(2 * step + lane, {a[2 * lane][0], a[2 * lane][1], a[2 * lane + 1][0], a[2 * lane + 1][1]}, weights);
      }
    }
  }

  u32 queries[kDepth / 16][4];
};

}  // namespace braze
