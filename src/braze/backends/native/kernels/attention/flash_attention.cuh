// Flash attention with mma.sync. A block takes a tile of one head's queries, a warp kBands x 16 of them. K and V stream
// through shared memory, one tile ahead of the arithmetic. Scores never leave registers.
//
// Head sizes are multiples of 8, padded here with zeros to multiples of 16.
#pragma once

#include "braze/backends/native/kernels/attention/load_rows.cuh"
#include "braze/backends/native/kernels/attention/mma_products.cuh"
#include "braze/backends/native/kernels/attention/store_results.cuh"
#include "braze/backends/native/kernels/attention/tile_order.cuh"

namespace braze {

template <FlashAttentionConfig C, class Region>
BRAZE_FN void skeleton(const Region& region) {
  constexpr AttentionTiles T = C.tiles;
  constexpr int kThreads = C.warps * kWarpSize, kBands = C.bands(), kKeys = T.keys, kWidth = T.width_of(1);
  constexpr int kKeyBytes = T.key_bytes(), kStageBytes = C.stage_bytes();
  using Operand = typename Region::Operand;
  static_assert(sizeof(Operand) == T.element_bytes);

  const AttentionTile tile = TileOrder<T, Region>(region)[blockIdx.x];
  if (!takes_query<Region>(tile.sequence, tile.top)) return;
  const Head<Region> head{region, tile.batch, tile.sequence};

  extern __shared__ __align__(128) char shared[];
  const QueryTileOf<T> queries{shared_address(shared)};
  const u32 stages = queries.base + queries.kBytes;
  load_rows<kThreads>(queries, head.rows() - tile.top, region.depth() * kWidth,
                      [&](int row) BRAZE_INLINE { return head.q().at(tile.top + row, 0); });
  cp_async_commit();

  // Tiles start at multiples of their size, so that skipping some doesn't change the order of the sums.
  const KeyRange range = visible_keys<T>(head, tile.top);
  const int begin = range.begin / kKeys * kKeys;
  const auto start_loading = [&](int first, u32 stage) BRAZE_INLINE {
    if (first < range.end) {
      load_rows<kThreads, Operand>(KeyTileOf<T>{stage}, head.keys() - first, region.depth() * kWidth,
                                   [&](int row) BRAZE_INLINE { return head.template row<false>(first + row); });
      load_rows<kThreads, Operand>(
          ValueTileOf<T>{stage + kKeyBytes}, head.keys() - first, (region.columns() - tile.column) * kWidth,
          [&](int row) BRAZE_INLINE { return head.template row<true>(first + row) + tile.column; });
    }
    cp_async_commit();
  };
  start_loading(begin, stages);
  cp_async_wait<1>();
  __syncthreads();

  const int warp_top = threadIdx.x / kWarpSize * kBands * 16;
  const MmaProducts<C, Operand> products(queries, warp_top);
  OnlineSoftmax<Region> softmax[kBands];
  f32 mixed[kBands][T.columns / 8][4] = {};
  for (int first = begin, stage = 0; first < range.end; first += kKeys, stage ^= 1) {
    // One barrier says both that this tile has arrived and that every warp has left the other.
    cp_async_wait<0>();
    __syncthreads();
    start_loading(first + kKeys, stages + (stage ^ 1) * kStageBytes);

    f32 scores[kBands][kKeys / 8][4] = {};
    products.score(scores, {stages + stage * kStageBytes});
    BRAZE_UNROLL for (int band = 0; band < kBands; ++band) {
      f32 decay[2];
      TileScores<Region>(head, tile.top + warp_top + band * 16).apply(scores[band], first);
      softmax[band].weigh(scores[band], decay);
      softmax[band].rescale(mixed[band], decay);
    }
    products.mix(mixed, scores, {stages + stage * kStageBytes + kKeyBytes});
  }
  BRAZE_LANES(kBands) {
    const int top = tile.top + warp_top + lane * 16;
    finish_from_registers(head, mixed[lane], softmax[lane].scales(head, top), top, tile.column);
  }
}

}  // namespace braze
