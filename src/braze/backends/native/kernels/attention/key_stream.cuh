// How K and V pass through a block of attention. The tiles before and after all that its queries can see are skipped.
#pragma once

#include "braze/backends/native/kernels/attention/configs.h"
#include "braze/backends/native/kernels/common/tiles.cuh"

// This needs the platform first.
#include "braze/backends/codegen/kernels/kv_cache.h"

namespace braze {

struct KeyRange {
  int begin;
  int end;
};

// The whole block must call it. `begin` is a multiple of kKeys, so tiles, and with them the sums' order, don't move.
template <int kThreads, int kQueries, int kKeys, class Region>
BRAZE_FN KeyRange visible_keys(const Region& region, i64 batch, int top) {
  const int keys = region.keys();
  if constexpr (Region::kHasCache) {
    return {region.first_key(top) / kKeys * kKeys, op::min(region.place.past + top + kQueries, keys)};
  } else if constexpr (!Region::kHidesKeys) {
    return {0, keys};
  } else {
    __shared__ KeyRange of_warps[kThreads / kWarpSize];
    const i64 bottom = op::min<i64>(top + kQueries, region.rows()) - 1;
    KeyRange range{keys, 0};
    for (int key = threadIdx.x; key < keys; key += kThreads) {
      if (!region.hides(batch, top, bottom, key)) range = {op::min(range.begin, key), key + 1};
    }
    range = {__reduce_min_sync(kWholeWarp, range.begin), __reduce_max_sync(kWholeWarp, range.end)};
    if (threadIdx.x % kWarpSize == 0) of_warps[threadIdx.x / kWarpSize] = range;
    __syncthreads();
    BRAZE_LANES(kThreads / kWarpSize) {
      range = {op::min(range.begin, of_warps[lane].begin), op::max(range.end, of_warps[lane].end)};
    }
    return range.end == 0 ? KeyRange{0, keys} : KeyRange{range.begin / kKeys * kKeys, range.end};
  }
}

// Skipped keys had no weight only if each row met a score far above a mask's. A row that is masked throughout with a
// finite number attends to all its keys alike, so then the block widens `range` to them all and must start again.
template <int kKeys, class Region>
BRAZE_FN bool widen_if_needed(const Region& region, KeyRange& range, f32 lowest_peak) {
  if constexpr (!Region::kHidesKeys) {
    return false;
  } else {
    const int keys = region.keys();
    const bool skipped = range.begin > 0 || ceil_div(range.end, kKeys) < ceil_div(keys, kKeys);
    if (!skipped || !__syncthreads_or(lowest_peak < Region::kHiddenScore / 2)) return false;
    range = {0, keys};
    return true;
  }
}

// A ring of stages in shared memory, each a tile of K and then one of V.
template <int kThreads, AttentionTiles T, class Region>
class KeyStream {
  using Half = typename Region::Operand;
  static constexpr int kStageBytes = T.stage_bytes();

 public:
  using KeyTile = SwizzledTile<T.keys, T.depth>;
  using ValueTile = SwizzledTile<T.keys, T.columns>;

  BRAZE_FN KeyStream(const Region& region, i64 batch, KeyRange range, u32 stages)
      : region_(region),
        key_loader_(from(region.k(batch), range.begin, 0)),
        value_loader_(from(region.v(batch), range.begin, 0)),
        end_(range.end),
        stages_(stages) {}

  BRAZE_FN KeyTile keys(int stage) const { return {stages_ + stage * kStageBytes}; }
  BRAZE_FN ValueTile values(int stage) const { return {keys(stage).base + KeyTile::kBytes}; }

  // Tiles must be asked for in order. Each call commits a group of copies, an empty one past the end.
  BRAZE_FN void start_loading(int first_key, int stage) {
    if (first_key < end_) {
      key_loader_.start(keys(stage), int(region_.keys()) - first_key, region_.depth());
      value_loader_.start(values(stage), int(region_.keys()) - first_key, region_.columns());
      key_loader_.move_down();
      value_loader_.move_down();
    }
    cp_async_commit();
  }

 private:
  const Region& region_;
  TileLoader<kThreads, KeyTile, Half> key_loader_;
  TileLoader<kThreads, ValueTile, Half> value_loader_;
  int end_;
  u32 stages_;
};

}  // namespace braze
