// The two products of decode attention on a warp's tile of 16 keys, for each type of cache. The queries of a GQA group
// are the rows.
#pragma once

#include "braze/backends/native/kernels/attention/e4m3.cuh"
#include "braze/backends/native/kernels/attention/mma_products.cuh"

namespace braze {

template <DecodeAttentionConfig C, class Half, bool kIsFp8 = C.is_fp8>
struct DecodeProducts {
  static constexpr int kDepth = C.depth();
  using Tile = SwizzledTile<C.kTileKeys, kDepth>;
  using Mixed = f32[kDepth / 8][4];

  static BRAZE_FN f32 as_cached(f32 x) { return widen(narrow<Half>(x)); }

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

  static BRAZE_FN void mix(Mixed& mixed, const u32 (&weights)[4], Tile values) {
    BRAZE_UNROLL for (int d = 0; d < kDepth / 16; ++d) {
      u32 b[4];
      load_values(b, values, 0, d * 16);
      BRAZE_LANES(2) mma<Half>(mixed[2 * d + lane], weights, b[2 * lane], b[2 * lane + 1]);
    }
  }

  // This lane's part of its upper row, or with `half` its lower.
  static BRAZE_FN void write(f32* row, const Mixed& mixed, int half) {
    BRAZE_UNROLL for (int column = 0; column < C.head_size; column += 8) {
      store<2, 2>(row + column + threadIdx.x % 4 * 2, mixed[column / 8] + 2 * half);
    }
  }

  u32 queries[kDepth / 16][4];
};

// ldmatrix moves pairs of codes as if each were one element, and they are widened in registers. That shuffles each 16
// of a head's elements: lane t of a quad has 4t to 4t + 3. The queries are read in that order, and the results written.
template <DecodeAttentionConfig C, class Half>
struct DecodeProducts<C, Half, true> {
  static constexpr int kDepth = C.depth();
  using Tile = SwizzledTile<C.kTileKeys, kDepth / 2>;
  using Mixed = f32[kDepth / 8][4];  // of each 16, the even elements and then the odd

  static BRAZE_FN f32 as_cached(f32 x) { return widen(to_e4m3(x)); }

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
  static BRAZE_FN void mix(Mixed& mixed, const u32 (&weights)[4], Tile values) {
    BRAZE_UNROLL for (int step = 0; step < kDepth / 32; ++step) {
      u32 codes[4];
      u32 b[4][2];
      load_values(codes, values, 0, step * 16);
      BRAZE_LANES(4) widen_e4m3x4<Half>(b[lane], __byte_perm(codes[lane], 0, 0x3120));
      BRAZE_LANES(4)
      mma<Half>(mixed[4 * step + lane], weights, b[lane / 2 * 2][lane % 2], b[lane / 2 * 2 + 1][lane % 2]);
    }
  }

  static BRAZE_FN void write(f32* row, const Mixed& mixed, int half) {
    BRAZE_UNROLL for (int column = 0; column < C.head_size; column += 16) {
      f32 four[4];
      BRAZE_LANES(4) four[lane] = mixed[column / 8 + lane % 2][2 * half + lane / 2];
      store<4, 4>(row + column + threadIdx.x % 4 * 4, four);
    }
  }

  u32 queries[kDepth / 16][4];
};

}  // namespace braze
