// How decode_attention's blocks share the keys of the sequences that it takes. It depends on lengths that are
// in device memory, so one CUDA graph serves every step.
#pragma once

#include "braze/backends/native/kernels/attention/configs.h"
#include "braze/backends/native/kernels/common/tensor_core.cuh"

// This needs the platform first.
#include "braze/backends/codegen/kernels/attention_head.h"

namespace braze {

// What a block does for one sequence. Keys come in tiles of 16, from `first` up to `end`, and with a cluster the block
// takes every so many of those.
struct KeyShare {
  Sequence sequence;
  int first_head;  // of Q
  int first;
  int end;
  bool has_new_tokens;
  int slot = 0;   // for its result, if that is one of several
  int parts = 1;  // that a second launch merges
};

// All that the new tokens see in the cache.
template <DecodeAttentionConfig C, class Region>
BRAZE_FN KeyShare whole_share(const Region& region, int index, int first_head) {
  const Sequence sequence = sequence_at(region, index);
  const u32 oldest = Head<Region>{region, 0, sequence}.first_key(0);
  return {sequence, first_head, int(oldest / C.kTileKeys * C.kTileKeys), sequence.keys - sequence.rows, true};
}

// Stream-K: the sequences' tiles are laid end to end and cut into `parts` equal chunks, so that no length leaves an SM
// idle. Calls take(share) for each piece of chunk `part`. The whole warp must call it.
template <DecodeAttentionConfig C, class Region, class Take>
BRAZE_FN void for_each_share_of(const Region& region, int first_head, u32 part, u32 parts, const Take& take) {
  constexpr int kTile = C.kTileKeys;
  constexpr u32 kStartCost = 2 * C.warps;  // in tiles: the new token, the first trip to memory and the merge
  const auto cost_of = [](const KeyShare& whole) BRAZE_INLINE {
    return whole.sequence.rows == 1 ? kStartCost + u32(whole.end - whole.first + kTile - 1) / kTile : 0;
  };
  const int me = threadIdx.x % kWarpSize, sequences = region.sequences(),
            each = (sequences + kWarpSize - 1) / kWarpSize;
  u32 mine = 0, longest = 0;
  _Pragma("unroll 4") for (int i = me * each; i < (me + 1) * each; ++i) {
    const u32 cost = cost_of(whole_share<C>(region, op::min(i, sequences - 1), first_head));
    mine += i < sequences ? cost : 0;
    longest = op::max(longest, cost);
  }
  const u32 through_mine = sum_through_lane(mine);
  const u32 total = shuffle(through_mine, kWarpSize - 1);
  // Parts are merged one after another, so a sequence should have no more of them than each has tiles.
  const u32 chunk = op::max((total + parts - 1) / parts, u32(sqrtf(f32(__reduce_max_sync(kWholeWarp, longest)))) + 1);
  const u32 from = part * chunk, to = op::min(from + chunk, total);
  if (from >= total) return;

  const int finder = __ffs(__ballot_sync(kWholeWarp, through_mine > from)) - 1;
  u32 start = shuffle(through_mine - mine, finder);
  for (int index = finder * each; start < to && index < sequences; ++index) {
    KeyShare share = whole_share<C>(region, index, first_head);
    const u32 end = start + cost_of(share);
    if (end > op::max(from, start)) {
      const int origin = start + kStartCost;
      share.end = op::min(share.end, share.first + (int(to) - origin) * kTile);
      share.first += op::max(int(from) - origin, 0) * kTile;
      share.has_new_tokens = start >= from;
      share.slot = index + part;  // both only rise, so no two pieces have the same
      share.parts = (end - 1) / chunk - start / chunk + 1;
      take(share);
    }
    start = end;
  }
}

template <DecodeAttentionConfig C, class Region, class Take>
BRAZE_FN void for_each_share(const Region& region, const Take& take) {
  constexpr u32 kGroups = Region::kHeads / C.gqa_group;
  if constexpr (C.is_balanced()) {
    const u32 parts = op::max(gridDim.x / kGroups, 1U);
    for (u32 unit = blockIdx.x; unit < parts * kGroups; unit += gridDim.x) {
      for_each_share_of<C>(region, unit % kGroups * C.gqa_group, unit / kGroups, parts, take);
    }
  } else {
    const u32 unit = blockIdx.x / C.cluster, rank = blockIdx.x % C.cluster;
    // So that its trip to memory is beside that of the lengths, and not after it.
    if (threadIdx.x < region.table_width())
      prefetch_to_l1(region.block_table() + unit / kGroups * region.table_width() + threadIdx.x);
    KeyShare share = whole_share<C>(region, unit / kGroups, unit % kGroups * C.gqa_group);
    share.first += rank * C.kTileKeys;
    share.has_new_tokens = rank == C.cluster - 1;  // which has the fewest tiles
    if (C.takes(share.sequence.rows)) take(share);
  }
}

}  // namespace braze
