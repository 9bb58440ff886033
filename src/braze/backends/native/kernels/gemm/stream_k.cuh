// Stream-K, after Osama et al. (2023): the steps of K of some tiles are laid end to end and cut into a chunk for each
// block, so that no SM idles through a last wave. Whole tiles follow.
//
// The block with a tile's first step ends the tile. The others leave their sums in a workspace, and it adds those in
// the order of K. It waits only for blocks of lower index, which have started before it, and which leave those sums
// before they wait for anything.
#pragma once

#include "braze/backends/native/kernels/common/tile_scheduler.cuh"
#include "braze/backends/native/kernels/gemm/wgmma_configs.h"

namespace braze {

// Steps of one tile. The tile is past the last once a block has no more.
struct Piece {
  u32 tile;
  StepRange steps;
};

// A block's pieces. With no tiles to share, they are those of the scheduler.
template <WgmmaTiling T, class Scheduler>
struct Pieces {
  StepRange whole;
  StreamShare share;

  BRAZE_FN Piece first(u32 turn = 0) const {
    if (!T.streams) return {Scheduler::first() + turn * Scheduler::stride(), whole};
    return from(chunk() * share.chunk_steps);
  }
  BRAZE_FN Piece after(Piece piece, u32 turns = 1) const {
    if (!T.streams || piece.tile >= share.tiles) return {piece.tile + turns * Scheduler::stride(), whole};
    return from((piece.tile + 1) * whole.count);
  }

  // The chunks after this block's that have a part of the tile which it ends.
  BRAZE_FN u32 other_parts(Piece piece) const {
    return piece.steps.count == whole.count ? 0 : ((piece.tile + 1) * whole.count - 1) / share.chunk_steps - chunk();
  }

 private:
  static BRAZE_FN u32 chunk() { return gridDim.x - 1 - blockIdx.x; }

  BRAZE_FN Piece from(u32 step) const {
    const u32 end = op::min((chunk() + 1) * share.chunk_steps, share.tiles * whole.count);
    if (step >= end) return {share.tiles + blockIdx.x, whole};
    return {step / whole.count, {step % whole.count, op::min(whole.count - step % whole.count, end - step)}};
  }
};

// One warp's sums in the workspace, which has a flag and then the items for each warp of each block. A flag is raised
// while it holds a constant mixed with its own address, and its reader lowers it. So nothing needs clearing beforehand.
template <WgmmaTiling T>
class StreamedSums {
  using Sums = f32[T.bands][T.n / 8][4];
  static constexpr int kEights = T.n / 8, kItemFloats = 4 * kWarpSize, kNarrowest = T.width(T.widths - 1);

 public:
  // `rows` are the tile's.
  BRAZE_FN StreamedSums(f32* workspace, u32 block, u32 warp, int rows)
      : start_(workspace + (block * 4 * T.consumers + warp) * T.streamed_warp_floats()), rows_(rows) {}

  BRAZE_FN void leave(const Sums& sums) const {
    BRAZE_LANES(T.warp_items()) {
      if (is_in_tile(lane)) store<4, 4>(item(lane), sums[lane / kEights][lane % kEights]);
    }
    __syncwarp();
    if (is_leader()) asm volatile("st.release.gpu.global.u64 [%0], %1;" ::"l"(flag()), "l"(raised()) : "memory");
  }

  BRAZE_FN void add_to(Sums& sums) const {
    for (u64 seen = 0; seen != raised();)
      asm volatile("ld.acquire.gpu.global.u64 %0, [%1];" : "=l"(seen) : "l"(flag()) : "memory");
    __syncwarp();
    if (is_leader()) *flag() = 0;
    BRAZE_LANES(T.warp_items()) {
      f32 theirs[4] = {};
      if (is_in_tile(lane)) load<4, 4>(theirs, item(lane));
      BRAZE_UNROLL for (int i = 0; i < 4; ++i) sums[lane / kEights][lane % kEights][i] += theirs[i];
    }
  }

 private:
  static BRAZE_FN bool is_leader() { return threadIdx.x % kWarpSize == 0; }
  BRAZE_FN bool is_in_tile(int item) const { return item % kEights * 8 < op::max(rows_, kNarrowest); }
  BRAZE_FN u64* flag() const { return reinterpret_cast<u64*>(start_); }
  BRAZE_FN u64 raised() const { return reinterpret_cast<u64>(start_) ^ 0xFFD3A5C17FB96E4DULL; }
  BRAZE_FN f32* item(int index) const {
    return start_ + T.kFlagFloats + index * kItemFloats + threadIdx.x % kWarpSize * 4;
  }

  f32* start_;
  int rows_;
};

}  // namespace braze
