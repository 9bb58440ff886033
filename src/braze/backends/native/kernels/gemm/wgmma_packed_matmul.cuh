// Matmul of packed weights on Hopper. The weights are wgmma's A operand, dequantized in registers while the products
// before them run, and the tokens are its N side, so one kernel spans 8 to 256 of them.
//
// Three threads feed a ring of stages through TMA. A team of kConsumers warpgroups multiplies a tile, each
// group kBands bands of 64 channels. With many tiles the grid is persistent, and the kCluster blocks of a cluster take
// neighbouring channels and each load a part of the tokens for all. With few, K is split: over the kSplit blocks of a
// cluster, and over a block's kTeams teams, which take its stages in turn.
//
// A kernel of wide tiles holds the code for a few narrower ones too, and takes the width that suits the launch's rows.
#pragma once

#include "braze/backends/native/kernels/common/wgmma.cuh"
#include "braze/backends/native/kernels/gemm/dequantize.cuh"
#include "braze/backends/native/kernels/gemm/strip_sums.cuh"

namespace braze {

template <class Schedule, class Region, int kTokens>
class WgmmaPackedMatmul {
  using Half = typename Region::Operand;
  using Weights = typename Region::Weights;
  using Zero = typename Weights::Zero;
  using Group = Dequantizer<Half, Weights>;
  using Cursor = RingCursor<Schedule::kStages>;
  static constexpr int kConsumers = Schedule::kConsumers, kBands = Schedule::kBands, kTeams = Schedule::kTeams;
  static constexpr int kCluster = Schedule::kCluster, kSplit = Schedule::kSplit, kStages = Schedule::kStages;
  static constexpr int kChunks = Schedule::kChunks, kDepth = kChunks * kChunkDepth;
  static constexpr int kTeamWarps = 4 * kConsumers, kStrips = kTeamWarps * kBands, kChannels = kStrips * kStripChannels;
  static constexpr int kGroups = ceil_div(kDepth, Weights::kGroup);
  static constexpr int kWarpItems = kBands * kTokens / 8;
  using Sums = f32[kBands][kTokens / 8][4];
  using Exchange = SplitSums<kSplit, kTeams, kTeamWarps, kWarpItems>;

  // Of one strip in a chunk or a group.
  static constexpr int kCodeBytes = 4 * chunk_words(Weights::kBits), kScaleBytes = kStripChannels * sizeof(Half);
  static constexpr int kZeroBytes = Weights::kZeros == Zeros::kMiddle ? 0 : kStripChannels * sizeof(Zero);
  static constexpr int kStripBytes = kChunks * kCodeBytes + kGroups * (kScaleBytes + kZeroBytes);
  static constexpr int kTokenBytes = kTokens * kSwizzleRowBytes;
  static constexpr int kRingBytes = kStages * (kChunks * kTokenBytes + kStrips * kStripBytes);
  // A large inbox takes over the ring, at the price of waiting until all have done with it.
  static constexpr bool kSplitsK = Exchange::kParts > 1, kInboxIsRing = kSplitsK && Schedule::kInboxIsRing;
  static constexpr int kDataBytes =
      kInboxIsRing ? op::max(kRingBytes, Exchange::kBytes) : kRingBytes + (kSplitsK ? Exchange::kBytes : 0);
  static_assert(kSwizzleAlignment + kDataBytes + (2 * kStages + 1) * Mbarrier::kBytes <= Schedule::kSharedBytes);
  static_assert(kStages % kTeams == 0 && (kCluster == 1 || !kSplitsK));

  // TMA is slow to fill in rows that don't exist, so the last tile moves up, and leaves some to the one
  // before it.
  struct Tile {
    int token, strip, first_own_token;
  };

 public:
  BRAZE_FN WgmmaPackedMatmul(const Region& region, const TensorMap& tokens_map, u32 shared)
      : region_(region),
        tokens_map_(tokens_map),
        stages_(shuffle(align_for_swizzle(shared), 0)),  // or each step would work it out again
        rank_(blockIdx.x % (kCluster * kSplit)),
        first_step_(step_of_block(kSplit > 1 ? rank_ : 0)),
        steps_(step_of_block(kSplit > 1 ? rank_ + 1 : 1) - first_step_),
        token_tiles_(ceil_div(region.rows(), kTokens)),
        channel_tiles_(ceil_div(region.columns(), kChannels * kCluster)) {}

  // Proportional to the busiest block's time. A tile costs its tokens, and some more to dequantize its weights.
  static BRAZE_FN u32 cost(const Region& region) {
    constexpr u32 kOverheadTokens = 32;
    const u32 tiles = ceil_div(region.rows(), kTokens) * ceil_div(region.columns(), kChannels * kCluster);
    if constexpr (kSplitsK) return tiles > tile_stride() ? ~0U : kTokens;  // a cluster takes only one
    return (tiles + tile_stride() - 1) / tile_stride() * (kTokens + kOverheadTokens);
  }

  BRAZE_FN void run() const {
    // The shuffle tells the compiler that a warp agrees on it.
    const int warp = shuffle(int(threadIdx.x / kWarpSize), 0);
    // A warp sets barriers up one at a time, so the warps share them out.
    if (threadIdx.x % kWarpSize == 0) {
      constexpr int kWarps = Schedule::kThreads / kWarpSize;
      if (warp == kWarps - 1) tokens_map_.prefetch();
      if (kSplitsK && warp == kWarps - 2) exchange(0).initialize();
      for (int stage = warp; stage < kStages; stage += kWarps) {
        filled(stage).initialize(kProducers);
        emptied(stage).initialize(kTeamWarps * kCluster);
      }
      Mbarrier::publish();
    }
    kCluster > 1 ? cluster_sync() : __syncthreads();

    if (warp >= kTeams * kTeamWarps) {
      if constexpr (kSplit > 1) cluster_arrive();
      if constexpr (kMovesRegisters) asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kProducerRegisters));
      if (threadIdx.x % kWarpSize == 0) produce(warp - kTeams * kTeamWarps);
      __syncwarp();
      if constexpr (kSplit > 1) cluster_wait();
    } else {
      if constexpr (kSplit > 1 && !kInboxIsRing) cluster_arrive();
      if constexpr (kMovesRegisters) asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kConsumerRegisters));
      consume(warp / kTeamWarps, warp % kTeamWarps);
    }
    // No block may leave while another can still arrive at its barriers.
    if constexpr (kCluster > 1) cluster_sync();
  }

 private:
  static constexpr int kProducers = 3;
  static constexpr bool kScalesSums = Schedule::kScalesSums;
  static_assert(!kScalesSums || kGroups == 1);
  static constexpr int kConsumerRegisters = Schedule::kConsumerRegisters;
  static constexpr int kProducerRegisters = Schedule::kProducerRegisters;
  static constexpr bool kMovesRegisters = kConsumerRegisters > 0;

  // Places in a stage.
  BRAZE_FN u32 tokens_at(u32 stage, int chunk) const { return stages_ + (stage * kChunks + chunk) * kTokenBytes; }
  BRAZE_FN u32 codes_at(u32 stage, int chunk) const {
    return tokens_at(kStages, 0) + kStrips * (stage * kStripBytes + chunk * kCodeBytes);
  }
  BRAZE_FN u32 scales_at(u32 stage, int group) const {
    return codes_at(stage, kChunks) + group * kStrips * (kScaleBytes + kZeroBytes);
  }
  BRAZE_FN u32 zeros_at(u32 stage, int group) const { return scales_at(stage, group) + kStrips * kScaleBytes; }

  BRAZE_FN Mbarrier filled(u32 stage) const { return {stages_ + kDataBytes + stage * Mbarrier::kBytes}; }
  BRAZE_FN Mbarrier emptied(u32 stage) const { return filled(kStages + stage); }
  BRAZE_FN Exchange exchange(int team) const {
    return {stages_ + (kInboxIsRing ? 0 : kRingBytes), filled(2 * kStages), int(rank_ * kTeams + team)};
  }

  BRAZE_FN u32 step_of_block(u32 block) const { return u32(ceil_div(region_.depth(), kDepth)) * block / kSplit; }
  static BRAZE_FN u32 first_tile() { return blockIdx.x / (kCluster * kSplit); }
  static BRAZE_FN u32 tile_stride() { return gridDim.x / (kCluster * kSplit); }
  BRAZE_FN u32 tiles() const { return token_tiles_ * channel_tiles_; }

  // Down a band of tokens, then across, so that the tiles under way at once share what they read from L2.
  BRAZE_FN Tile tile_at(u32 index) const {
    const auto at = [&](u32 down, u32 across) BRAZE_INLINE -> Tile {
      return {op::max(op::min<int>(down * kTokens, region_.rows() - kTokens), 0),
              int((across * kCluster + (kCluster > 1 ? rank_ : 0)) * kStrips), int(down * kTokens)};
    };
    if (token_tiles_ == 1) return at(0, index);
    constexpr u32 kBandTiles = (1024 + kTokens / 2) / kTokens;
    const u32 band_top = index / (kBandTiles * channel_tiles_) * kBandTiles;
    const u32 height = op::min(kBandTiles, token_tiles_ - band_top);
    const u32 in_band = index - band_top * channel_tiles_;
    return at(band_top + in_band % height, in_band / height);
  }

  // Calls load(tile, step along K, stage) as each stage comes free.
  template <class Load>
  BRAZE_FN void fill_stages(const Load& load) const {
    Cursor cursor;
    for (u32 index = first_tile(); index < tiles(); index += tile_stride()) {
      const Tile tile = tile_at(index);
      _Pragma("unroll 1") for (u32 step = first_step_; step < first_step_ + steps_; ++step, cursor.advance()) {
        emptied(cursor.stage).wait(cursor.parity ^ 1);
        load(tile, step, cursor.stage);
      }
    }
  }

  // Strips past the end aren't loaded. What lies there instead reaches only their own sums.
  BRAZE_FN int strips_of(Tile tile) const {
    return op::min<int>(op::max<int>(region_.right(0).strips - tile.strip, 0), kStrips);
  }

  BRAZE_FN void load_codes(Tile tile, u32 step, u32 stage) const {
    const int bytes = strips_of(tile) * kCodeBytes;
    filled(stage).arrive_expecting(kChunks * bytes);
    if (kCluster > 1 && bytes == 0) return;
    BRAZE_LANES(kChunks) {
      tma_load_bytes(codes_at(stage, lane), region_.right(0).chunk_at(step * kChunks + lane, tile.strip), bytes,
                     filled(stage));
    }
  }

  BRAZE_FN void load_groups(Tile tile, u32 step, u32 stage) const {
    const Weights weights = region_.right(0);
    const int strips = strips_of(tile);
    filled(stage).arrive_expecting(kGroups * strips * (kScaleBytes + kZeroBytes));
    if (kCluster > 1 && strips == 0) return;
    BRAZE_LANES(kGroups) {
      const i64 offset = weights.offset_of(step * kDepth / u32(Weights::kGroup) + lane, tile.strip * kStripChannels);
      tma_load_bytes(scales_at(stage, lane), weights.scales + offset, strips * kScaleBytes, filled(stage));
      if constexpr (kZeroBytes > 0) {
        tma_load_bytes(zeros_at(stage, lane), weights.zeros + offset, strips * kZeroBytes, filled(stage));
      }
    }
  }

  // Those that each block of a cluster loads, which is its map's box. A share must start where the swizzle does.
  BRAZE_FN u32 share_of_tokens() const {
    constexpr int kUnit = kCluster > 1 ? 8 : 1;
    return op::min<int>(ceil_div(region_.rows(), kUnit * kCluster) * kUnit, kTokens / kCluster);
  }

  BRAZE_FN void load_tokens(Tile tile, u32 step, u32 stage) const {
    const u32 share = kCluster > 1 ? rank_ * share_of_tokens() : 0;
    filled(stage).arrive_expecting(kChunks * kCluster * share_of_tokens() * kSwizzleRowBytes);
    BRAZE_LANES(kChunks) {
      tma_load<kCluster>(tokens_at(stage, lane) + share * kSwizzleRowBytes, tokens_map_, filled(stage),
                         step * kDepth + lane * kChunkDepth, tile.token + share, 0);
    }
  }

  // With few tokens, one thread can't start copies as fast as memory serves them. And this way only the tokens wait for
  // the launch before this one.
  BRAZE_FN void produce(int producer) const {
    if (producer == 0) {
      pdl_wait();
      fill_stages([&](Tile tile, u32 step, u32 stage) BRAZE_INLINE { load_tokens(tile, step, stage); });
    } else if (producer == 1) {
      fill_stages([&](Tile tile, u32 step, u32 stage) BRAZE_INLINE { load_codes(tile, step, stage); });
    } else if (producer == 2) {
      fill_stages([&](Tile tile, u32 step, u32 stage) BRAZE_INLINE { load_groups(tile, step, stage); });
    }
  }

  BRAZE_FN void release(u32 stage) const {
    const u32 me = threadIdx.x % kWarpSize;
    __syncwarp();
    if (me < kCluster) kCluster > 1 ? emptied(stage).arrive_in_block(me) : emptied(stage).arrive();
  }

  template <class T>
  static BRAZE_FN const T* in_shared(u32 address) {
    return static_cast<const T*>(__cvta_shared_to_generic(address));
  }

  // Products are issued in batches, which alternate between two sets of registers: one is filled while the other is
  // read. So a stage has an even number of them. With kScalesSums a stage lies within one group, and its sums are
  // scaled in place of its weights, which for few tokens is less work.
  BRAZE_FN void multiply(Sums& sums, Cursor& cursor, int team, int warp) const {
    constexpr int kBatchSteps = Schedule::kBatchSteps, kBatchesPerChunk = 4 / kBatchSteps;
    static_assert(kChunks * kBands * kBatchesPerChunk % 2 == 0);
    u32 fragments[2][kBatchSteps][4];
    u32 previous = 0;
    _Pragma("unroll 1") for (u32 step = team; step < steps_; step += kTeams) {
      const u32 stage = cursor.stage;
      filled(stage).wait(cursor.parity);
      typename Group::Codes codes[kChunks][kBands];
      Group groups[kBands];
      Sums unscaled;
      BRAZE_UNROLL for (int chunk = 0; chunk < kChunks; ++chunk) {
        BRAZE_LANES(kBands) {
          codes[chunk][lane] =
              Group::Codes::at(in_shared<char>(codes_at(stage, chunk) + (warp * kBands + lane) * kCodeBytes));
        }
      }
      const u64 tokens = smem_descriptor(tokens_at(stage, 0));
      BRAZE_UNROLL for (int batch = 0; batch < kChunks * kBatchesPerChunk * kBands; ++batch) {
        const int band = batch % kBands;
        const int first = batch / kBands * kBatchSteps;
        const int strip = warp * kBands + band;
        BRAZE_LANES(kBatchSteps) {
          const int k = (first + lane) * 16;
          if (k % Weights::kGroup == 0) {
            groups[band] = Group(in_shared<Half>(scales_at(stage, k / Weights::kGroup) + strip * kScaleBytes),
                                 in_shared<Zero>(zeros_at(stage, k / Weights::kGroup) + strip * kZeroBytes));
          }
          u32(&a)[4] = fragments[batch % 2][lane];
          groups[band].centred(a, codes[k / kChunkDepth][band], (first + lane) % 4);
          if constexpr (!kScalesSums) groups[band].apply_scales(a);
        }
        pin(fragments[batch % 2]);
        wgmma_fence();
        BRAZE_LANES(kBatchSteps) {
          const u32 bytes = (first + lane) / 4 * kTokenBytes + (first + lane) % 4 * 32;
          wgmma<Half, false>(kScalesSums ? unscaled[band] : sums[band], fragments[batch % 2][lane],
                             advanced(tokens, bytes), !kScalesSums || first + lane > 0);
        }
        wgmma_commit();
        wgmma_wait<1>();
        if (!kScalesSums && batch == 0 && step >= kTeams) release(previous);
      }
      if constexpr (kScalesSums) {
        wgmma_wait<0>();
        BRAZE_LANES(kBands) pin(unscaled[lane]);
        release(stage);
        BRAZE_UNROLL for (int item = 0; item < kWarpItems; ++item) {
          const int band = item / (kTokens / 8), eight = item % (kTokens / 8);
          BRAZE_LANES(4) sums[band][eight][lane] += groups[band].scale(lane / 2) * unscaled[band][eight][lane];
        }
      }
      previous = stage;
      BRAZE_LANES(kTeams) cursor.advance();
    }
    wgmma_wait<0>();
    if (!kSplitsK && !kScalesSums) release(previous);
    BRAZE_LANES(kBands) pin(sums[lane]);
  }

  // `item` counts through a team's.
  static BRAZE_FN ItemPlace place_of(Tile tile, int item) {
    return {tile.token + item % (kTokens / 8) * 8, (tile.strip + item / (kTokens / 8)) * kStripChannels};
  }

  BRAZE_FN void add_parts_and_finish(Tile tile, const Sums& sums, int team, int warp) const {
    if constexpr (kSplit > 1) {
      if constexpr (kInboxIsRing) cluster_arrive();
      cluster_wait();
    } else if constexpr (kInboxIsRing) {
      asm volatile("bar.sync 1, %0;" ::"n"(kTeams * kTeamWarps * kWarpSize) : "memory");
    }
    const Exchange parts = exchange(team);
    BRAZE_LANES(kWarpItems) parts.send(warp * kWarpItems + lane, sums[lane / (kTokens / 8)][lane % (kTokens / 8)]);
    parts.end_sending();
    constexpr int kMine = ceil_div(Exchange::kShare, kTeamWarps);
    const auto own = [&](int index) BRAZE_INLINE { return op::min(index * kTeamWarps + warp, Exchange::kShare - 1); };
    finish_items<kMine>(
        region_, tile.first_own_token,
        [&](int index) BRAZE_INLINE {
          const bool exists = index * kTeamWarps + warp < Exchange::kShare;
          return exists ? place_of(tile, parts.item(own(index))) : ItemPlace{int(region_.rows()), 0};
        },
        [&](int index, f32(&total)[4]) BRAZE_INLINE {
          if (index == 0) parts.arrived.wait(0);
          parts.add(own(index), total);
        });
  }

  BRAZE_FN void consume(int team, int warp) const {
    Cursor cursor{u32(team)};
    pdl_wait();
    for (u32 index = first_tile(); index < tiles(); index += tile_stride()) {
      const Tile tile = tile_at(index);
      Sums sums = {};
      BRAZE_LANES(kBands) pin(sums[lane]);
      multiply(sums, cursor, team, warp);
      if constexpr (kSplitsK) {
        add_parts_and_finish(tile, sums, team, warp);
        return;  // such a grid has a cluster for each tile
      } else {
        const Tile mine{tile.token, tile.strip + warp * kBands};
        finish_items<kWarpItems>(
            region_, tile.first_own_token, [&](int item) BRAZE_INLINE { return place_of(mine, item); },
            [&](int item, f32(&total)[4]) BRAZE_INLINE {
              BRAZE_LANES(4) total[lane] = sums[item / (kTokens / 8)][item % (kTokens / 8)][lane];
            });
      }
    }
  }

  const Region& region_;
  const TensorMap& tokens_map_;
  u32 stages_;
  u32 rank_;
  u32 first_step_;
  u32 steps_;
  u32 token_tiles_;
  u32 channel_tiles_;
};

// Each width has a tensor map of its own. The widest comes first.
template <class Schedule, class Region, int kWidth>
using PackedMatmulOfWidth = WgmmaPackedMatmul<Schedule, Region, Schedule::kTokens - kWidth * Schedule::kTokenStep>;

template <class Schedule, class Region, int kWidth = 0>
BRAZE_FN u32 least_cost(const Region& region) {
  const u32 cost = PackedMatmulOfWidth<Schedule, Region, kWidth>::cost(region);
  if constexpr (kWidth + 1 < Schedule::kMaps) return op::min(cost, least_cost<Schedule, Region, kWidth + 1>(region));
  return cost;
}

template <class Schedule, class Region, int kWidth = 0>
BRAZE_FN void wgmma_packed_matmul(const Region& region, const TensorMap* maps) {
  extern __shared__ __align__(16) char shared[];
  using Matmul = PackedMatmulOfWidth<Schedule, Region, kWidth>;
  if constexpr (kWidth + 1 < Schedule::kMaps) {
    if (least_cost<Schedule, Region, kWidth + 1>(region) < Matmul::cost(region)) {
      return wgmma_packed_matmul<Schedule, Region, kWidth + 1>(region, maps);
    }
  }
  Matmul(region, maps[kWidth], shared_address(shared)).run();
}

}  // namespace braze
