// Which tile of attention a block takes, and which keys that needs.
#pragma once

#include "braze/backends/native/kernels/attention/configs.h"
#include "braze/backends/native/kernels/common/platform.cuh"

// This needs the platform first.
#include "braze/backends/codegen/kernels/attention_head.h"

namespace braze {

struct AttentionTile {
  Sequence sequence;
  u32 batch;
  int top;
  int column;
};

// A head's tiles are near each other, so that they find its K and V in L2. In causal attention the last queries see the
// most keys, and the grid must end on short tiles. So heads go in sections that fit L2, each section's tiles by length:
// falling in the last section, and in turn rising and falling before it, so that neighbours always cost about the same.
//
// Short sequences have too few tiles for that to keep their keys in L2. With kInPairs, each two tiles are one block's:
// a short one and then a long one of the same head. All pairs cost the same, and a head's run side by side.
template <AttentionTiles T, class Region, bool kInPairs = false>
class TileOrder {
 public:
  explicit BRAZE_FN TileOrder(const Region& region) : region_(region) {}

  BRAZE_FN u32 count() const { return heads() * slots(); }

  // One that takes_query() refuses is empty.
  BRAZE_FN AttentionTile operator[](u32 index) const {
    u32 head = index / slots(), slot = index % slots();
    if constexpr (Region::kIsRagged) {
      head = index % heads();
      slot = slots() - 1 - index / heads();
    } else if constexpr (kInPairs) {
      slot = slot % 2 == 0 ? slot / 2 : slots() - 1 - slot / 2;
    } else if constexpr (Region::kLimitsAfter) {
      const u32 size = section_heads(), first = head / size * size, within = index - first * slots();
      const u32 members = op::min(size, heads() - first);
      head = first + within % members;
      slot = (heads() - 1 - first) / size % 2 == 0 ? slots() - 1 - within / members : within / members;
    }
    const auto [sequence, top] = query_tile_at<T.queries>(region_, slot);
    return {sequence, head / T.column_parts, top, int(head % T.column_parts * T.columns)};
  }

  BRAZE_FN u32 heads() const { return u32(region_.batches()) * T.column_parts; }
  BRAZE_FN u32 slots() const { return query_slots<T.queries>(region_); }

 private:
  BRAZE_FN u32 section_heads() const {
    constexpr u32 kKeysInL2 = (24 << 20) / ((T.depth + T.columns) * T.element_bytes);
    // With fewer, a wave would hold tiles of every length. Those of one length share their keys by running in step.
    constexpr u32 kFewest = 8;
    const u32 most = op::max(kKeysInL2 / op::max<u32>(region_.keys(), 1), kFewest);
    const u32 sections = (heads() + most - 1) / most;
    return (heads() + sections - 1) / sections;
  }

  const Region& region_;
};

// That order without its empty tiles, of which a step with many short sequences has many. The whole warp must call it,
// with indices that only rise.
template <AttentionTiles T, class Region, bool kInPairs>
class FilledTiles {
 public:
  explicit BRAZE_FN FilledTiles(const Region& region) : order_(region) {}

  // False past the last.
  BRAZE_FN bool find(u32 index, AttentionTile& tile) {
    if constexpr (Region::kIsRagged) {
      const u32 me = threadIdx.x % kWarpSize, rank = index / order_.heads();
      for (; rank >= passed_ + __popc(filled_); end_ += kWarpSize) {
        if (end_ >= order_.slots()) return false;
        const AttentionTile mine = order_[op::min(end_ + me, order_.slots() - 1) * order_.heads()];
        passed_ += __popc(filled_);
        filled_ = __ballot_sync(kWholeWarp, end_ + me < order_.slots() && takes_query<Region>(mine.sequence, mine.top));
      }
      const u32 later = __popc(__ballot_sync(kWholeWarp, passed_ + __popc(filled_ << (kWarpSize - 1 - me)) > rank));
      index = (end_ - later) * order_.heads() + index % order_.heads();
    }
    if (index >= order_.count()) return false;
    tile = order_[index];
    return true;
  }

 private:
  TileOrder<T, Region, kInPairs> order_;
  u32 end_ = 0;     // of the 32 slots that were looked at last
  u32 filled_ = 0;  // a bit for each of those
  u32 passed_ = 0;  // the filled slots before them
};

struct KeyRange {
  int begin;
  int end;
};

// The first key from `key` on, in the direction kStep, that the score's masks may show to one of these queries. It is
// `stop` if none before that is. The whole warp must call it.
template <int kStep, class Region>
BRAZE_FN int next_shown_key(const Head<Region>& head, int top, int bottom, int key, int stop) {
  constexpr int kAtOnce = 8;  // a mask's loads then wait for memory together
  for (u32 left = (stop - key) * kStep, passed = 0; passed < left; passed += kAtOnce * kWarpSize) {
    u32 nearest = left;
    BRAZE_LANES(kAtOnce) {
      const u32 distance = op::min(passed + lane * kWarpSize + threadIdx.x % kWarpSize, left - 1);
      const bool hides =
          head.region.hides(head.batch, head.start() + top, head.start() + bottom, key + int(distance) * kStep);
      nearest = op::min(nearest, hides ? left : distance);
    }
    nearest = __reduce_min_sync(kWholeWarp, nearest);
    if (nearest < left) return key + int(nearest) * kStep;
  }
  return stop;
}

// A masked key has no weight only in a row that also has a far higher score: one that is masked throughout with a
// finite number attends to all its keys alike. This looks for such a score at the ends of `range`, and at the query's
// position.
template <class Region>
BRAZE_FN bool each_query_sees_a_key(const Head<Region>& head, int top, int bottom, KeyRange range) {
  bool each = true;
  for (int query = top + threadIdx.x % kWarpSize; query <= bottom; query += kWarpSize) {
    const int first = op::max(range.begin, head.first_key(query)), last = op::min(range.end, head.end_key(query)) - 1;
    const auto sees = [&](int key) BRAZE_INLINE { return head.score(query, key, 0) > Region::kHiddenScore / 2; };
    each &= first <= last && (sees(first) | sees(last) | sees(clamped(query + head.keys() - head.rows(), first, last)));
  }
  return __all_sync(kWholeWarp, each);
}

// The keys before and after these change no result of the tile. The whole warp must call it.
template <AttentionTiles T, class Region>
BRAZE_FN KeyRange visible_keys(const Head<Region>& head, int top) {
  const int bottom = op::min(top + T.queries, head.rows()) - 1;
  const KeyRange band{head.first_key(top), op::max(head.end_key(bottom), head.first_key(top))};
  if constexpr (Region::kHidesKeys) {
    const int begin = next_shown_key<1>(head, top, bottom, band.begin, band.end);
    const KeyRange shown{begin, next_shown_key<-1>(head, top, bottom, band.end - 1, begin - 1) + 1};
    const bool skips = shown.begin > band.begin || shown.end < band.end;
    if (skips && each_query_sees_a_key(head, top, bottom, shown)) return shown;
  }
  return band;
}

}  // namespace braze
