// Flash attention with mma.sync. A block takes a band of one head's queries, a warp kBands x 16 of them. K and V stream
// through shared memory kKeys at a time, one tile ahead of the arithmetic. Scores never leave registers.
//
// Head sizes are multiples of 8, padded here with zeros to kDepth and kColumns, multiples of 16.
#pragma once

#include "braze/backends/native/kernels/attention/key_stream.cuh"
#include "braze/backends/native/kernels/attention/online_softmax.cuh"

namespace braze {

template <FlashAttentionConfig C, class Region>
BRAZE_FN void flash_attention_band(const Region& region, i64 batch, int top) {
  using Half = typename Region::Operand;
  constexpr int kThreads = C.warps * kWarpSize, kBands = C.bands(), kStagingFloats = C.tiles.staging_floats();
  constexpr int kQueries = C.tiles.queries, kKeys = C.tiles.keys, kDepth = C.tiles.depth, kColumns = C.tiles.columns;
  static_assert(kBands <= 2 && C.tiles.stages == 2);
  using QueryTile = SwizzledTile<kQueries, kDepth>;
  using Stream = KeyStream<kThreads, C.tiles, Region>;

  extern __shared__ __align__(128) char shared[];
  const QueryTile query_tile{shared_address(shared)};

  const int me = threadIdx.x % kWarpSize;
  const int warp_top = threadIdx.x / kWarpSize * kBands * 16;
  TileLoader<kThreads, QueryTile, Half>(from(region.q(batch), top, 0))
      .start(query_tile, region.rows() - top, region.depth());
  cp_async_commit();

  OnlineSoftmax<Region> softmax[kBands];
  f32 mixed[kBands][kColumns / 8][4];
  KeyRange range = visible_keys<kThreads, kQueries, kKeys>(region, batch, top);
  do {
    Stream stream(region, batch, range, query_tile.base + QueryTile::kBytes);
    stream.start_loading(range.begin, 0);
    cp_async_wait<1>();
    __syncthreads();

    u32 queries[kBands][kDepth / 16][4];
    BRAZE_UNROLL for (int band = 0; band < kBands; ++band) {
      BRAZE_UNROLL for (int d = 0; d < kDepth / 16; ++d) {
        ldmatrix(queries[band][d], query_tile.at(warp_top + band * 16 + me % 16, d * 16 + me / 16 * 8));
      }
    }

    BRAZE_UNROLL for (int band = 0; band < kBands; ++band) softmax[band].reset(mixed[band]);
    int stage = 0;
    for (int first = range.begin; first < range.end; first += kKeys, stage ^= 1) {
      // One barrier says both that this tile has arrived and that every warp has left the other.
      cp_async_wait<0>();
      __syncthreads();
      stream.start_loading(first + kKeys, stage ^ 1);

      f32 scores[kBands][kKeys / 8][4] = {};
      BRAZE_UNROLL for (int d = 0; d < kDepth / 16; ++d) {
        BRAZE_UNROLL for (int pair = 0; pair < kKeys / 16; ++pair) {
          u32 fragment[4];
          ldmatrix(fragment, stream.keys(stage).at(pair * 16 + me % 8 + me / 16 * 8, d * 16 + me / 8 % 2 * 8));
          BRAZE_UNROLL for (int band = 0; band < kBands; ++band) {
            mma<Half>(scores[band][2 * pair], queries[band][d], fragment[0], fragment[1]);
            mma<Half>(scores[band][2 * pair + 1], queries[band][d], fragment[2], fragment[3]);
          }
        }
      }

      BRAZE_UNROLL for (int band = 0; band < kBands; ++band) {
        f32 decay[2];
        softmax[band].score(region, scores[band], batch, top + warp_top + band * 16 + me / 4, first);
        softmax[band].weigh(scores[band], decay);
        softmax[band].scale_rows(mixed[band], decay);
      }

      BRAZE_UNROLL for (int step = 0; step < kKeys / 16; ++step) {
        u32 weights[kBands][4];
        BRAZE_UNROLL for (int band = 0; band < kBands; ++band) as_operand<Half>(weights[band], scores[band], step);
        BRAZE_UNROLL for (int pair = 0; pair < kColumns / 16; ++pair) {
          u32 values[4];
          ldmatrix_transposed(values, stream.values(stage).at(step * 16 + me % 16, pair * 16 + me / 16 * 8));
          BRAZE_UNROLL for (int band = 0; band < kBands; ++band) {
            mma<Half>(mixed[band][2 * pair], weights[band], values[0], values[1]);
            mma<Half>(mixed[band][2 * pair + 1], weights[band], values[2], values[3]);
          }
        }
      }
    }
  } while (widen_if_needed<kKeys>(region, range, fminf(softmax[0].lowest_peak(), softmax[kBands - 1].lowest_peak())));

  __syncthreads();  // the tiles' memory now stages the results
  f32* staging = reinterpret_cast<f32*>(shared) + threadIdx.x / kWarpSize * kStagingFloats;
  BRAZE_UNROLL for (int band = 0; band < kBands; ++band) {
    softmax[band].normalize(region, mixed[band], batch, top + warp_top + band * 16 + me / 4);
    finish_rows(region, mixed[band], staging, batch, top + warp_top + band * 16);
  }
}

template <FlashAttentionConfig C, class Region>
BRAZE_FN void skeleton(const Region& region) {
  const auto [batch, top] = query_band<C.tiles.queries>(region);
  flash_attention_band<C>(as_attention(region, batch), batch, top);
}

}  // namespace braze
