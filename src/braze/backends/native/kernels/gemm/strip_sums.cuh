// The end of a matmul whose weights are the A operand. Its sums come in items, each a strip of channels by eight
// tokens, of which lane 4g + t holds channels 2g and 2g + 1 of tokens 2t and 2t + 1.
#pragma once

#include "braze/backends/native/kernels/common/tma.cuh"
#include "braze/support/packed_layout.h"

namespace braze {

struct ItemPlace {
  int token, channel;  // its first
};

// Runs the region's epilogue on kItems items. `place_of` and `sums_of` are given an item's number, and loads are under
// way for several items before the first one's sums are asked for. Rows before `first_row` are another's.
template <int kItems, class Region, class PlaceOf, class SumsOf>
BRAZE_FN void finish_items(const Region& region, int first_row, const PlaceOf& place_of, const SumsOf& sums_of) {
  using Fetched = typename Region::Fetched;
  constexpr int kLanes = Region::kLanes, kVectors = 2 / kLanes;
  constexpr int kAtOnce = op::min(kItems, op::max<int>(64 / (kVectors * sizeof(Fetched)), 1));
  const int rows = region.rows();
  const int vectors = region.columns() / kLanes;
  const auto for_each_vector = [&](int item, const auto& body) BRAZE_INLINE {
    const auto [token, channel] = place_of(item);
    BRAZE_UNROLL for (int odd = 0; odd < 2; ++odd) {
      BRAZE_LANES(kVectors) {
        body(odd, lane, int(token + threadIdx.x % 4 * 2 + odd),
             int(channel / kLanes + threadIdx.x % kWarpSize / 4 * kVectors + lane));
      }
    }
  };
  BRAZE_UNROLL for (int first = 0; first < kItems; first += kAtOnce) {
    Fetched fetched[kAtOnce][2][kVectors];
    BRAZE_UNROLL for (int item = first; item < op::min(first + kAtOnce, kItems); ++item) {
      for_each_vector(item, [&](int odd, int part, int row, int vector) BRAZE_INLINE {
        fetched[item - first][odd][part] = region.fetch(0, op::min(row, rows - 1), op::min(vector, vectors - 1));
      });
    }
    BRAZE_UNROLL for (int item = first; item < op::min(first + kAtOnce, kItems); ++item) {
      f32 sums[4];
      sums_of(item, sums);
      for_each_vector(item, [&](int odd, int part, int row, int vector) BRAZE_INLINE {
        const f32 channels[] = {sums[odd], sums[2 + odd]};
        if (row >= first_row && row < rows && vector < vectors) {
          region.finish(0, row, vector, channels + part, fetched[item - first][odd][part]);
        }
      });
    }
  }
}

// Where the parts of K meet: those of kBlocks blocks of a cluster, each with kTeams teams of kWarps warps that hold
// kItems items apiece. Every part owns an equal share of the items, and adds them in the order of the parts.
template <int kBlocks, int kTeams, int kWarps, int kItems>
struct SplitSums {
  static constexpr int kParts = kBlocks * kTeams;
  static constexpr int kShare = kWarps * kItems / kParts;  // of a team
  static constexpr int kItemBytes = kWarpSize * 16;
  static constexpr int kBytes = kTeams * kShare * kParts * kItemBytes;
  static_assert(kWarps * kItems % kParts == 0);

  u32 inbox;
  Mbarrier arrived;
  int part;  // block * kTeams + team

  // Before the barriers are published.
  BRAZE_FN void initialize() const {
    arrived.initialize(kBlocks > 1 ? 1 : kTeams * kWarps * kWarpSize);
    if constexpr (kBlocks > 1) arrived.arrive_expecting(kBytes);
  }

  // `item` counts through all of a team's.
  BRAZE_FN void send(int item, const f32 (&sums)[4]) const {
    const int owner = item % kParts;
    const u32 to = slot(owner % kTeams, item / kParts, part);
    if constexpr (kBlocks > 1) {
      send_to_block(owner / kTeams, to, sums, arrived);
    } else {
      store<4, 4>(static_cast<f32*>(__cvta_shared_to_generic(to)), sums);
    }
  }

  BRAZE_FN void end_sending() const {
    if constexpr (kBlocks == 1) arrived.arrive();
  }

  // Which item the `own`th of this part's share is, and its sums once they have arrived.
  BRAZE_FN int item(int own) const { return own * kParts + part; }

  BRAZE_FN void add(int own, f32 (&sums)[4]) const {
    BRAZE_UNROLL for (int sender = 0; sender < kParts; ++sender) {
      f32 theirs[4];
      load<4, 4>(theirs, static_cast<const f32*>(__cvta_shared_to_generic(slot(part % kTeams, own, sender))));
      BRAZE_LANES(4) sums[lane] = sender == 0 ? theirs[lane] : sums[lane] + theirs[lane];
    }
  }

 private:
  BRAZE_FN u32 slot(int team, int own, int sender) const {
    return inbox + ((team * kShare + own) * kParts + sender) * kItemBytes + threadIdx.x % kWarpSize * 16;
  }
};

}  // namespace braze
