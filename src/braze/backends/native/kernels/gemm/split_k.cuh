// Split-K within a cluster. Each part of K, a team of one block, owns an equal share of a tile's items. All parts send
// their sums to the owners' shared memory, and the owners add them in the order of K, so the bits are always the same.
//
// By item, neighbouring items have different owners. All warps then share the epilogue, and an mbarrier counts the
// bytes in. By warp, an owner gets a warp's items whole, so that warp's epilogue can have fetched its operands before
// the products. The cluster then meets at its barrier.
#pragma once

#include "braze/backends/native/kernels/common/tma.cuh"
#include "braze/backends/native/kernels/common/wgmma.cuh"
#include "braze/backends/native/kernels/gemm/wgmma_configs.h"

namespace braze {

template <WgmmaTiling T>
class SplitK {
  static constexpr int kBlocks = T.split_k, kParts = T.parts(), kWarps = 4 * T.consumers, kInboxBytes = T.inbox_bytes();
  static constexpr int kWarpItems = T.warp_items(), kShare = T.team_items() / kParts;
  static constexpr int kThreads = T.teams * kWarps * kWarpSize, kItemBytes = kWarpSize * 16;
  static_assert(T.team_items() % kParts == 0 && T.multicast == 1 && !T.ping_pong);
  static_assert(!T.splits_by_warp || (kWarps % kParts == 0 && T.teams == 1 && !T.inbox_in_ring));
  using Sums = f32[T.bands][T.n / 8][4];

 public:
  // By item: the most that one warp adds up.
  static constexpr int kOwnItems = ceil_div(kShare, kWarps);

  BRAZE_FN SplitK(u32 inbox, Mbarrier arrived, int block, int team)
      : inbox_(inbox), arrived_(arrived), part_(block * T.teams + team) {}

  // By one thread, before the mbarriers are published.
  BRAZE_FN void initialize() const {
    if constexpr (T.splits_by_warp) return;
    arrived_.initialize(kBlocks > 1 ? 1 : kThreads);
    if constexpr (kBlocks > 1) arrived_.arrive_expecting(kInboxBytes);
  }

  // Every thread starts with this. It tells the cluster that this block's inbox may be written, unless that is the ring
  // and this thread is yet to read it.
  static BRAZE_FN void begin(bool is_consumer) {
    if (kBlocks > 1 && !(is_consumer && T.inbox_in_ring)) cluster_arrive();
  }

  // What a thread with no sums does in place of send().
  static BRAZE_FN void stand_by() {
    if constexpr (kBlocks > 1) cluster_wait();
    if constexpr (T.splits_by_warp) cluster_sync();
  }

  BRAZE_FN void send(const Sums& sums, int warp) const {
    if constexpr (kBlocks > 1) {
      if constexpr (T.inbox_in_ring) cluster_arrive();
      cluster_wait();
    } else if constexpr (T.inbox_in_ring) {
      named_barrier_sync<kThreads>(1);
    }
    BRAZE_LANES(kWarpItems) {
      const f32(&mine)[4] = sums[lane / (T.n / 8)][lane % (T.n / 8)];
      const int item = warp * kWarpItems + lane, owner = item % kParts;
      if constexpr (T.splits_by_warp) {
        store_in_block(slot(0, u32(warp) / kParts * kWarpItems + lane, part_), u32(warp) % kParts, mine);
      } else if constexpr (kBlocks > 1) {
        send_to_block(owner / T.teams, slot(owner % T.teams, item / kParts, part_), mine, arrived_);
      } else {
        store<4, 4>(in_smem<f32>(slot(owner, item / kParts, part_)), mine);
      }
    }
    if constexpr (T.splits_by_warp) cluster_sync();
    if constexpr (kBlocks == 1) arrived_.arrive();
  }

  // By warp: whether this block owns the warp's items. If so, their totals replace `sums`.
  BRAZE_FN bool collect(Sums& sums, u32 warp) const {
    if (warp % kParts != part_) return false;
    BRAZE_LANES(kWarpItems) add(warp / kParts * kWarpItems + lane, sums[lane / (T.n / 8)][lane % (T.n / 8)]);
    BRAZE_LANES(T.bands) pin(sums[lane]);  // or the additions sink to their uses, and all the parts stay in registers
    return true;
  }

  // By item: whether the warp has an `index`th to add up, which of the team's that is, and its total.
  static BRAZE_FN bool has_item(int warp, int index) { return index * kWarps + warp < kShare; }
  BRAZE_FN int item(int warp, int index) const { return own(warp, index) * kParts + part_; }
  BRAZE_FN void collect(f32 (&total)[4], int warp, int index) const {
    if (index == 0) arrived_.wait(0);
    add(own(warp, index), total);
  }

 private:
  static BRAZE_FN int own(int warp, int index) { return op::min(index * kWarps + warp, kShare - 1); }

  BRAZE_FN u32 slot(int team, int own, int sender) const {
    return inbox_ + ((team * kShare + own) * kParts + sender) * kItemBytes + threadIdx.x % kWarpSize * 16;
  }

  BRAZE_FN void add(int own, f32 (&total)[4]) const {
    add_parts<kParts>(total, [&](int sender) BRAZE_INLINE { return in_smem<f32>(slot(part_ % T.teams, own, sender)); });
  }

  u32 inbox_;
  Mbarrier arrived_;
  int part_;
};

}  // namespace braze
