// Attention's two products with mma.sync, for a warp's kBands x 16 queries: on 16-bit floats, and on f32.
#pragma once

#include "braze/backends/native/kernels/attention/configs.h"
#include "braze/backends/native/kernels/common/tiles.cuh"

namespace braze {

template <AttentionTiles T>
using QueryTileOf = SwizzledTile<T.queries, T.width_of(T.depth)>;
template <AttentionTiles T>
using KeyTileOf = SwizzledTile<T.keys, T.width_of(T.depth)>;
template <AttentionTiles T>
using ValueTileOf = SwizzledTile<T.keys, T.width_of(T.columns)>;

// A step is 32 bytes of the depth. The A fragment of 16 queries, and the B fragments of twice 8 keys.
template <class Tile>
BRAZE_FN void load_queries(u32 (&fragment)[4], Tile tile, int top, int step) {
  const int me = threadIdx.x % kWarpSize;
  ldmatrix(fragment, tile.at(top + me % 16, step * 16 + me / 16 * 8));
}

template <class Tile>
BRAZE_FN void load_keys(u32 (&fragments)[4], Tile tile, int top, int step) {
  const int me = threadIdx.x % kWarpSize;
  ldmatrix(fragments, tile.at(top + me % 8 + me / 16 * 8, step * 16 + me / 8 % 2 * 8));
}

// The B fragments of 16 keys' values, for twice 8 columns.
template <class Tile>
BRAZE_FN void load_values(u32 (&fragments)[4], Tile tile, int top, int column) {
  const int me = threadIdx.x % kWarpSize;
  ldmatrix_transposed(fragments, tile.at(top + me % 16, column + me / 16 * 8));
}

template <FlashAttentionConfig C, class Half>
class MmaProducts {
  static constexpr AttentionTiles T = C.tiles;
  static constexpr int kBands = C.bands(), kSteps = T.depth / 16;

 public:
  BRAZE_FN MmaProducts(QueryTileOf<T> tile, int top) : tile_(tile), top_(top) {
    if constexpr (C.holds_queries) {
      BRAZE_UNROLL for (int d = 0; d < kSteps; ++d) {
        BRAZE_LANES(kBands) load_queries(held_[d][lane], tile, top + lane * 16, d);
      }
    }
  }

  // `scores` starts as zeros.
  BRAZE_FN void score(f32 (&scores)[kBands][T.keys / 8][4], KeyTileOf<T> keys) const {
    BRAZE_UNROLL for (int d = 0; d < kSteps; ++d) {
      u32 loaded[kBands][4];
      if constexpr (!C.holds_queries) BRAZE_LANES(kBands) load_queries(loaded[lane], tile_, top_ + lane * 16, d);
      const u32(*queries)[4] = C.holds_queries ? held_[d] : loaded;
      BRAZE_UNROLL for (int pair = 0; pair < T.keys / 16; ++pair) {
        u32 b[4];
        load_keys(b, keys, pair * 16, d);
        BRAZE_UNROLL for (int band = 0; band < kBands; ++band) {
          BRAZE_LANES(2) mma<Half>(scores[band][2 * pair + lane], queries[band], b[2 * lane], b[2 * lane + 1]);
        }
      }
    }
  }

  BRAZE_FN void mix(f32 (&mixed)[kBands][T.columns / 8][4], const f32 (&weights)[kBands][T.keys / 8][4],
                    ValueTileOf<T> values) const {
    BRAZE_UNROLL for (int step = 0; step < T.keys / 16; ++step) {
      u32 a[kBands][4];
      BRAZE_LANES(kBands) as_operand<Half>(a[lane], weights[lane], step);
      BRAZE_UNROLL for (int pair = 0; pair < T.columns / 16; ++pair) {
        u32 b[4];
        load_values(b, values, step * 16, pair * 16);
        BRAZE_UNROLL for (int band = 0; band < kBands; ++band) {
          BRAZE_LANES(2) mma<Half>(mixed[band][2 * pair + lane], a[band], b[2 * lane], b[2 * lane + 1]);
        }
      }
    }
  }

 private:
  QueryTileOf<T> tile_;
  int top_;
  u32 held_[kSteps][kBands][4];
};

// f32 as 3xTF32: each operand is a high and a low part of 11 bits, and all their products but low x low are summed. The
// tensor cores truncate as they add. So the small products have their own sums, and every sum ends with its tile of
// keys.
template <FlashAttentionConfig C>
class MmaProducts<C, f32> {
  static constexpr AttentionTiles T = C.tiles;
  static constexpr int kBands = C.bands(), kKeyTiles = T.keys / 8;

  template <int kCount>
  struct Split {
    u32 high[kCount];
    u32 low[kCount];

    BRAZE_FN void set(int i, f32 x) {
      high[i] = (__float_as_uint(x) + 0x1000) & 0xFFFFE000;
      low[i] = __float_as_uint(x - __uint_as_float(high[i]));
    }
  };

  struct Sums {
    f32 large[4] = {};
    f32 small[4] = {};

    BRAZE_FN void add(const Split<4>& a, const Split<2>& b) {
      mma_tf32(small, a.low, b.high);
      mma_tf32(large, a.high, b.high);
      mma_tf32(small, a.high, b.low);
    }
    // An infinity's low part is NaN.
    BRAZE_FN f32 operator[](int i) const {
      return fabsf(large[i]) == op::infinity<f32>() ? large[i] : large[i] + small[i];
    }
  };

  static BRAZE_FN void mma_tf32(f32 (&sums)[4], const u32 (&a)[4], const u32 (&b)[2]) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, "
        "%3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
  }

 public:
  BRAZE_FN MmaProducts(QueryTileOf<T> tile, int top) : tile_(tile), top_(top) {}

  BRAZE_FN void score(f32 (&scores)[kBands][kKeyTiles][4], KeyTileOf<T> keys) const {
    constexpr int kSteps = T.depth / 8, kStepsToASum = 8;
    _Pragma("unroll 1") for (int first = 0; first < kSteps; first += kStepsToASum) {
      const u32 across = first / 4;  // swizzled tiles
      const QueryTileOf<T> query_part{tile_.base + across * QueryTileOf<T>::kPartBytes};
      const KeyTileOf<T> key_part{keys.base + across * KeyTileOf<T>::kPartBytes};
      Sums sums[kBands][kKeyTiles];
      BRAZE_UNROLL for (int d = 0; d < kStepsToASum; ++d) {
        if (kSteps % kStepsToASum != 0 && first + d >= kSteps) break;
        u32 words[4];
        Split<4> a[kBands];
        BRAZE_UNROLL for (int band = 0; band < kBands; ++band) {
          load_queries(words, query_part, top_ + band * 16, d);
          BRAZE_LANES(4) a[band].set(lane, __uint_as_float(words[lane]));
        }
        BRAZE_UNROLL for (int tile = 0; tile < kKeyTiles; ++tile) {
          if (tile % 2 == 0) load_keys(words, key_part, tile * 8, d);
          Split<2> b;
          BRAZE_LANES(2) b.set(lane, __uint_as_float(words[tile % 2 * 2 + lane]));
          BRAZE_LANES(kBands) sums[lane][tile].add(a[lane], b);
        }
      }
      BRAZE_UNROLL for (int band = 0; band < kBands; ++band) {
        BRAZE_UNROLL for (int tile = 0; tile < kKeyTiles; ++tile) {
          BRAZE_LANES(4) scores[band][tile][lane] += sums[band][tile][lane];
        }
      }
    }
  }

  // Thread t of a quad has the weights of keys 2t and 2t + 1, and a fragment wants columns t and t + 4. The keys' order
  // is free, so V's rows are read to match, which the swizzle spreads over all the banks.
  BRAZE_FN void mix(f32 (&mixed)[kBands][T.columns / 8][4], const f32 (&weights)[kBands][kKeyTiles][4],
                    ValueTileOf<T> values) const {
    const int me = threadIdx.x % kWarpSize;
    Split<4> a[kBands][kKeyTiles];
    BRAZE_UNROLL for (int band = 0; band < kBands; ++band) {
      BRAZE_UNROLL for (int step = 0; step < kKeyTiles; ++step) {
        BRAZE_LANES(4) a[band][step].set(lane, weights[band][step][lane % 2 * 2 + lane / 2]);
      }
    }
    BRAZE_UNROLL for (int tile = 0; tile < T.columns / 8; ++tile) {
      Sums sums[kBands];
      BRAZE_UNROLL for (int step = 0; step < kKeyTiles; ++step) {
        Split<2> b;
        BRAZE_LANES(2) {
          const u32 piece = values.at(me % 4 * 2 + lane, tile % 4 * 16 + me / 16 * 8) + me / 4 % 4 * kFloatBytes;
          b.set(lane, *in_smem<f32>(piece + ValueTileOf<T>{0}.at(step * 8, tile / 4 * kSwizzleWidth)));
        }
        BRAZE_LANES(kBands) sums[lane].add(a[lane][step], b);
      }
      BRAZE_UNROLL for (int band = 0; band < kBands; ++band) {
        BRAZE_LANES(4) mixed[band][tile][lane] += sums[band][lane];
      }
    }
  }

 private:
  QueryTileOf<T> tile_;
  int top_;
};

}  // namespace braze
