// An FP8 cache in wgmma_attention. TMA can't convert, so a tile's codes land in the latter half of its stage, and the
// producer's three spare warps widen them in place, in the order in which they were asked for.
#pragma once

#include "braze/backends/native/kernels/attention/configs.h"
#include "braze/backends/native/kernels/attention/e4m3.cuh"
#include "braze/backends/native/kernels/common/pipeline.cuh"
#include "braze/backends/native/kernels/common/wgmma.cuh"

namespace braze {

// It has a place for every stage of K and V and for its end, so the producer never has to wait for one.
template <WgmmaAttentionConfig C, class Half>
class WideningQueue {
  using Tile = SwizzledTile<C.tiles.keys, C.tiles.depth>;
  static constexpr int kPlaces = C.queue_places(), kStart = C.mbarriers_start(3);

 public:
  static constexpr int kWarps = 3;
  static constexpr int kCodesStart = Tile::kBytes / 2;

  explicit BRAZE_FN WideningQueue(u32 smem) : places_{smem + kStart} {}

  BRAZE_FN void initialize() const { places_.template initialize<1>(0, 1, kWarps); }

  // By the producer's whole warp. Returns the mbarrier that the codes are to signal. A stage of 0 is the end.
  BRAZE_FN Mbarrier push(u32 stage, Mbarrier full) {
    const Mbarrier own = places_.full(cursor_.stage);
    places_.wait_until_empty(cursor_);
    if (threadIdx.x % kWarpSize == 0) {
      entry() = {stage, full};
      own.arrive_expecting(stage == 0 ? 0 : Tile::kBytes - kCodesStart);
    }
    cursor_.advance();
    return own;
  }

  BRAZE_FN void widen_all(int warp) {
    for (;; cursor_.advance()) {
      places_.wait_until_full(cursor_);
      // By the lane that releases its place, or racecheck couldn't see that the read comes first.
      const Entry next = threadIdx.x % kWarpSize == 0 ? entry() : Entry{};
      const u32 stage = shuffle(next.stage, 0);
      if (stage == 0) return;
      widen(Tile{stage}, warp);
      fence_async_proxy();
      __syncwarp();
      if (threadIdx.x % kWarpSize == 0) next.full.arrive();
      places_.release(cursor_.stage);
    }
  }

 private:
  struct Entry {
    u32 stage;
    Mbarrier full;
  };
  static_assert(sizeof(Entry) == kMbarrierBytes);

  BRAZE_FN Entry& entry() const { return in_smem<Entry>(places_.mbarriers)[2 * kPlaces + cursor_.stage]; }

  // Eight lanes to a row, whose results overwrite only its own codes.
  static BRAZE_FN void widen(Tile tile, int warp) {
    constexpr int kParts = Tile::kWidth / kSwizzleRowBytes, kRowsAtOnce = kParts > 1 ? 1 : 2;
    const int me = threadIdx.x % kWarpSize;
    _Pragma("unroll 1") for (int top = warp * 4 * kRowsAtOnce; top < Tile::kRows; top += kWarps * 4 * kRowsAtOnce) {
      const auto row = [&](int lane) BRAZE_INLINE { return top + lane / kParts * 4 + me / 8; };
      const auto column = [&](int lane) BRAZE_INLINE { return lane % kParts * kSwizzleRowBytes + me % 8 * 16; };
      Words<16> codes[kRowsAtOnce * kParts];
      BRAZE_LANES(kRowsAtOnce * kParts)
      codes[lane] = *in_smem<Words<16>>(kCodesStart + tile.at(row(lane), column(lane) / 2));
      __syncwarp();
      BRAZE_UNROLL for (int i = 0; i < 2 * kRowsAtOnce * kParts; ++i) {
        // Four lanes start with their upper half, so that a row's eight meet in no bank.
        const int half = (i ^ me / 4) % 2;
        const u32* own = codes[i / 2].word;
        u32 pairs[2][2];
        BRAZE_LANES(2) widen_e4m3x4<Half>(pairs[lane], half == 0 ? own[lane] : own[2 + lane]);
        *in_smem<Words<16>>(tile.at(row(i / 2), column(i / 2) + 8 * half)) = {pairs[0][0], pairs[0][1], pairs[1][0],
                                                                              pairs[1][1]};
      }
    }
  }

  Pipeline<kPlaces, 1> places_;
  typename Pipeline<kPlaces, 1>::Cursor cursor_;
};

}  // namespace braze
