// Flash attention on Hopper. Each warpgroup of a block takes 64 of a head's queries. K and V stream through swizzled
// shared memory, kStages - 1 tiles ahead. While one group is in its softmax, the SM's others multiply.
//
// Tiles are loaded with cp.async and not TMA, so a head may lie anywhere that its functor says.
#pragma once

#include "braze/backends/native/kernels/attention/key_stream.cuh"
#include "braze/backends/native/kernels/attention/online_softmax.cuh"
#include "braze/backends/native/kernels/common/wgmma.cuh"

namespace braze {

template <WgmmaAttentionConfig C, class Region>
BRAZE_FN void wgmma_attention_band(const Region& region, i64 batch, int top) {
  using Half = typename Region::Operand;
  constexpr int kThreads = C.warps() * kWarpSize, kStages = C.tiles.stages, kStagingFloats = C.tiles.staging_floats();
  constexpr int kQueries = C.tiles.queries, kKeys = C.tiles.keys, kDepth = C.tiles.depth, kColumns = C.tiles.columns;
  using QueryTile = SwizzledTile<kQueries, kDepth>;
  using Stream = KeyStream<kThreads, C.tiles, Region>;
  using KeyTile = typename Stream::KeyTile;
  using ValueTile = typename Stream::ValueTile;

  extern __shared__ __align__(16) char shared[];
  const QueryTile query_tile{align_for_swizzle(shared_address(shared))};

  const int warp = shuffle(int(threadIdx.x / kWarpSize), 0);
  TileLoader<kThreads, QueryTile, Half>(from(region.q(batch), top, 0))
      .start(query_tile, region.rows() - top, region.depth());

  OnlineSoftmax<Region> softmax;
  f32 mixed[kColumns / 8][4];
  const u64 queries = smem_descriptor(query_tile.at(warp / 4 * 64, 0));
  KeyRange range = visible_keys<kThreads, kQueries, kKeys>(region, batch, top);
  do {
    Stream stream(region, batch, range, query_tile.base + QueryTile::kBytes);
    BRAZE_UNROLL for (int stage = 0; stage < kStages - 1; ++stage)
        stream.start_loading(range.begin + stage * kKeys, stage);
    softmax.reset(mixed);
    int stage = 0;
    for (int first = range.begin; first < range.end; first += kKeys, stage = next_stage<kStages>(stage)) {
      cp_async_wait<kStages - 2>();
      fence_async_proxy();
      __syncthreads();

      f32 scores[kKeys / 8][4];
      const u64 key_rows = smem_descriptor(stream.keys(stage).base);
      wgmma_fence();
      BRAZE_UNROLL for (int d = 0; d < kDepth / 16; ++d) {
        wgmma<Half>(scores, advanced(queries, QueryTile{0}.at(0, d * 16)), advanced(key_rows, KeyTile{0}.at(0, d * 16)),
                    d > 0);
      }
      wgmma_commit();
      // The barrier also said that every warp has left the stage before this one.
      stream.start_loading(first + (kStages - 1) * kKeys, stage > 0 ? stage - 1 : kStages - 1);
      wgmma_wait<0>();
      pin(scores);

      f32 decay[2];
      softmax.score(region, scores, batch, top + warp * 16 + threadIdx.x % kWarpSize / 4, first);
      softmax.weigh(scores, decay);
      softmax.scale_rows(mixed, decay);
      u32 weights[kKeys / 16][4];
      BRAZE_UNROLL for (int step = 0; step < kKeys / 16; ++step) as_operand<Half>(weights[step], scores, step);

      const u64 values = smem_descriptor(stream.values(stage).base, ValueTile::kPartBytes);
      pin(mixed);
      wgmma_fence();
      BRAZE_UNROLL for (int step = 0; step < kKeys / 16; ++step) {
        wgmma<Half, true>(mixed, weights[step], advanced(values, step * 16 * kSwizzleRowBytes), true);
      }
      wgmma_commit();
      wgmma_wait<0>();
      pin(mixed);
    }
  } while (widen_if_needed<kKeys>(region, range, softmax.lowest_peak()));

  cp_async_wait<0>();
  __syncthreads();  // the tiles' memory now stages the results
  softmax.normalize(region, mixed, batch, top + warp * 16 + threadIdx.x % kWarpSize / 4);
  finish_rows(region, mixed, reinterpret_cast<f32*>(shared) + warp * kStagingFloats, batch, top + warp * 16);
}

template <WgmmaAttentionConfig C, class Region>
BRAZE_FN void skeleton(const Region& region) {
  const auto [batch, top] = query_band<C.tiles.queries>(region);
  wgmma_attention_band<C>(as_attention(region, batch), batch, top);
}

}  // namespace braze
