// The configs of the mma.sync GEMM: one for each weight format, around the tiling that all share.
#pragma once

#include "braze/backends/native/kernels/gemm/configs.h"

namespace braze {

struct MmaTiling {
  static constexpr int kWarps = 8;
  static constexpr int kThreads = kWarps * kWarpSize;
  int channels;
  int tokens;
  int warp_channels;
  int warp_tokens;
  int depth = 0;    // of a stage
  int split_k = 1;  // the blocks of a cluster, which share K
  int stages = 0;
  int prefetch_depth = 0;  // how much of K comes as far as L2 before the launch before this one has ended
  int blocks_per_sm = 2;
  bool right_is_weight = true;
  int groups = 0;  // of a grouped matmul

  constexpr int depth_warps() const { return kWarps / (channels / warp_channels * (tokens / warp_tokens)); }
  constexpr TileGrid grid() const {
    return {.rows = tokens, .columns = channels, .band = 8, .split_k = split_k, .groups = groups};
  }

  // A stage has the weights and then the tokens. The warps' partial sums take over the stages. Behind both is the
  // inbox, where the cluster's blocks leave theirs, and then the groups' table.
  constexpr int stage_bytes(int weight_bytes) const { return weight_bytes + swizzled_bytes(tokens, depth); }
  constexpr int partial_stride() const { return channels + 4; }
  constexpr int partial_bytes() const { return depth_warps() * tokens * partial_stride() * kFloatBytes; }
  constexpr int inbox_start(int weight_bytes) const {
    return larger(stages * stage_bytes(weight_bytes), partial_bytes());
  }
  constexpr int inbox_bytes() const { return split_k > 1 ? tokens * channels * kFloatBytes : 0; }
  constexpr int table_start(int weight_bytes) const { return inbox_start(weight_bytes) + inbox_bytes(); }

  constexpr LaunchConfig launch(int weight_bytes) const {
    return {.threads = kThreads,
            .blocks_per_sm = blocks_per_sm,
            .cluster = split_k,
            .smem_bytes = table_start(weight_bytes) + grid().table_bytes(),
            .defers_pdl_wait = true};
  }
};
BRAZE_CONFIG(MmaTiling, channels, tokens, warp_channels, warp_tokens, depth, split_k, stages, prefetch_depth,
             blocks_per_sm, right_is_weight, groups)

struct MmaDenseConfig {
  static constexpr SkeletonInfo kSkeleton{"few_rows_matmul", "native/kernels/gemm/mma_dense_loader.cuh"};
  static constexpr int kTurnDepth = 32;  // how much of K a warp takes at a time
  MmaTiling tiling;

  constexpr int weight_bytes() const { return swizzled_bytes(tiling.channels, tiling.depth); }
  constexpr LaunchConfig launch() const { return tiling.launch(weight_bytes()); }
};
BRAZE_CONFIG(MmaDenseConfig, tiling)

struct MmaPackedConfig {
  static constexpr SkeletonInfo kSkeleton{"mma_packed_matmul", "native/kernels/gemm/mma_packed_loader.cuh"};
  static constexpr int kTurnDepth = kChunkDepth;
  MmaTiling tiling;
  PackedFormat format;

  // A stage has codes [chunks, strips], scales [runs, channels] and zeros likewise. A run of K lies within one group.
  constexpr int run_depth() const {
    const int longest = tiling.depth < kSlabDepth ? tiling.depth : kSlabDepth;
    return longest / format.groups_in(longest);
  }
  constexpr int strips() const { return tiling.channels / kStripChannels; }
  constexpr int runs() const { return tiling.depth / run_depth(); }
  constexpr int scales_start() const { return tiling.depth / kChunkDepth * strips() * format.code_bytes(); }
  constexpr int zeros_start() const { return scales_start() + runs() * strips() * format.scales_bytes(); }
  constexpr int weight_bytes() const {
    return padded(zeros_start() + runs() * strips() * format.zeros_bytes(), kSwizzleRowBytes);
  }
  constexpr LaunchConfig launch() const { return tiling.launch(weight_bytes()); }
};
BRAZE_CONFIG(MmaPackedConfig, tiling, format)

}  // namespace braze
