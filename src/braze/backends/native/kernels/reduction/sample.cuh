// The sampler: a block to a row, or with few rows a cluster, since one SM takes over 10 us to read a large vocabulary.
#pragma once

#include "braze/backends/native/kernels/common/cluster.cuh"
#include "braze/backends/native/kernels/reduction/configs.h"
// After the platform.
#include "braze/backends/codegen/kernels/sampling.h"

namespace braze {

template <int kBlocks>
struct RowThreads {
  static constexpr int kSize = SampleConfig::kThreads;
  u32* bins;  // each block counts in its own
  u64* of_warps;

  static BRAZE_FN u32 bits_of(f32 x) { return __float_as_uint(x); }
  static BRAZE_FN int rank() { return blockIdx.x % kBlocks * (kSize / kBlocks) + threadIdx.x; }
  static BRAZE_FN void sync() { kBlocks > 1 ? cluster_sync() : __syncthreads(); }
  BRAZE_FN void tally(u32 bin) const { atomicAdd(bins + bin, 1U); }
  BRAZE_FN void clear(u32 bin) const { BRAZE_LANES(kBlocks) * of_block(bins + bin, lane) = 0; }
  BRAZE_FN u32 count(u32 bin) const {
    u32 total = 0;
    BRAZE_LANES(kBlocks) total += *of_block(bins + bin, lane);
    return total;
  }
  BRAZE_FN u64 max(u64 own) const { return fold<op::Greatest<u64>>(own); }
  BRAZE_FN u64 sum(u64 own) const { return fold<op::Sum<u64>>(own); }
  static BRAZE_FN void add_bits(f32* word, u32 bits) { atomicAdd(reinterpret_cast<u32*>(word), bits); }
  static BRAZE_FN void set_bits(f32* word, u32 bits) { atomicOr(reinterpret_cast<u32*>(word), bits); }

  BRAZE_FN u32 sum_before(u32 own) const {
    const u32 through = sum_through_lane(own);
    const u64 of_warp = exchange(through);
    return u32(fold_lanes<op::Sum<u64>, kWarpSize>(own_lane() < own_warp() ? of_warp : 0)) + through - own;
  }

  // Few SMs pull the whole row through, so each asks for tens of KB before it looks at any. A row may start anywhere,
  // as the vocabulary may be odd.
  template <class Visit>
  static BRAZE_FN void for_each(const f32* row, int count, Visit visit) {
    constexpr int kLanes = 4;
    constexpr int kInFlight = kBlocks > 1 ? 12 : 4;
    const int ragged = int(-(reinterpret_cast<u64>(row) / sizeof(f32)) % kLanes);
    const int start = ragged < count ? ragged : count;
    const int end = start + (count - start) / kLanes * kLanes;
    if (rank() < start) visit(rank(), row[rank()]);
    for (int first = start + rank() * kLanes; first < end; first += kInFlight * kSize * kLanes) {
      RawVector<f32, kLanes> vectors[kInFlight];
      BRAZE_UNROLL for (int i = 0; i < kInFlight; ++i) {
        const int id = first + i * kSize * kLanes;
        vectors[i] = id < end ? RawVector<f32, kLanes>::at(row + first + i * kSize * kLanes) : RawVector<f32, kLanes>{};
      }
      BRAZE_UNROLL for (int i = 0; i < kInFlight; ++i) {
        const int id = first + i * kSize * kLanes;
        f32 logits[kLanes];
        vectors[i].widen_into(logits);
        if (id < end) BRAZE_LANES(kLanes) visit(id + lane, logits[lane]);
      }
    }
    if (end + rank() < count) visit(end + rank(), row[end + rank()]);
  }

 private:
  static BRAZE_FN int own_lane() { return threadIdx.x % kWarpSize; }
  static BRAZE_FN int own_warp() { return rank() / kWarpSize; }

  template <class T>
  static BRAZE_FN T* of_block(T* own, int block) {
    if constexpr (kBlocks > 1) return in_block(own, block);
    return own;
  }

  // Lane i of every warp gets what the last lane of warp i gave.
  BRAZE_FN u64 exchange(u64 given) const {
    if (own_lane() == kWarpSize - 1) BRAZE_LANES(kBlocks) * of_block(of_warps + own_warp(), lane) = given;
    sync();
    const u64 taken = of_warps[own_lane()];
    sync();
    return taken;
  }

  template <class Fold>
  BRAZE_FN u64 fold(u64 own) const {
    return fold_lanes<Fold, kWarpSize>(exchange(fold_lanes<Fold, kWarpSize>(own)));
  }
};

template <SampleConfig C, class Region>
BRAZE_FN void skeleton(const Region& region) {
  __shared__ u32 bins[kBins];
  __shared__ u64 of_warps[kWarpSize];
  RowThreads<C.cluster> team{bins, of_warps};
  if constexpr (C.cluster > 1) team.sync();
  sample_row(team, region, blockIdx.x / C.cluster);
}

}  // namespace braze
