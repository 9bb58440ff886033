// The mbarriers of a ring of stages in shared memory, which producers fill through TMA and consumers empty.
#pragma once

#include "braze/backends/native/kernels/common/tma.cuh"

namespace braze {

// The stages are multicast to kBlocks blocks of a cluster, so one is empty only when all of those have left it.
template <int kStages, int kBlocks>
struct Pipeline {
  // A place in the ring, and the parity of the lap.
  struct Cursor {
    u32 stage = 0;
    u32 parity = 0;

    BRAZE_FN void advance() {
      if (++stage < kStages) return;
      stage = 0;
      parity ^= 1;
    }
    BRAZE_FN void skip(u32 steps) {
      parity ^= (stage + steps) / kStages & 1;
      stage = (stage + steps) % kStages;
    }
  };

  u32 mbarriers;  // two for each stage

  // Each producer arrives here once a lap, announcing the bytes that it has asked for.
  BRAZE_FN Mbarrier full(u32 stage) const { return {mbarriers + stage * kMbarrierBytes}; }
  BRAZE_FN Mbarrier empty(u32 stage) const { return full(kStages + stage); }

  // One lane of each of the block's warps calls it, since a warp sets mbarriers up one at a time.
  template <int kWarps>
  BRAZE_FN void initialize(int warp, int producers, int consumer_warps) const {
    BRAZE_UNROLL for (int first = 0; first < kStages; first += kWarps) {
      if (first + warp >= kStages) break;
      full(first + warp).initialize(producers);
      empty(first + warp).initialize(consumer_warps * kBlocks);
    }
  }

  // On the first lap every stage is empty.
  BRAZE_FN void wait_until_empty(Cursor cursor) const { empty(cursor.stage).wait(cursor.parity ^ 1); }
  BRAZE_FN void wait_until_full(Cursor cursor) const { full(cursor.stage).wait(cursor.parity); }

  // The whole of each consumer warp calls it.
  BRAZE_FN void release(u32 stage) const {
    const u32 me = threadIdx.x % kWarpSize;
    if (me < kBlocks) kBlocks > 1 ? empty(stage).arrive_in_block(me) : empty(stage).arrive();
  }
};

}  // namespace braze
