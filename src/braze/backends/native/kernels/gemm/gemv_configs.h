// The configs of the GEMV: one for each weight format, around the tiling that all share.
#pragma once

#include "braze/backends/native/kernels/gemm/configs.h"

namespace braze {

// What a warp loads at a time: one strip of channels by one slice of K.
struct GemvUnit {
  int depth;
  int bytes;
};

struct GemvTiling {
  int rows;
  int channel_tiles;
  int strips;  // in the largest of them
  int warps;
  int split_k;  // the blocks of a cluster, which share K
  int blocks_per_sm;
  long long slices = 0;
  bool is_grouped = false;
  bool has_producer = false;  // a warp that fills one ring for all the others, through TMA
  int ring_units = 0;         // for each warp
  int lead_units = 0;         // that the rows may have to queue behind
  bool has_prologue = false;
  int prologue_slots = 0;  // as a RowReduceConfig's
  int least_smem_bytes = 0;

  constexpr int threads() const { return warps * kWarpSize; }  // but for a producer's
  constexpr int threads_per_row() const { return threads() / rows; }

  constexpr int stage_units() const { return has_producer ? warps : 1; }

  // Shared memory has the rings, which the warps' partial sums take over, then the rows, then a producer's mbarriers.
  constexpr int partial_bytes() const { return rows * strips * kStripChannels * kFloatBytes; }
  constexpr int ring_bytes(GemvUnit unit) const { return ring_units * unit.bytes; }
  constexpr int rings_bytes(GemvUnit unit) const { return warps * ring_bytes(unit); }
  constexpr long long row_stride(GemvUnit unit) const { return slices * unit.depth + 8; }
  constexpr long long rows_bytes(GemvUnit unit) const { return rows * row_stride(unit) * kHalfBytes; }
  constexpr long long mbarriers_start(GemvUnit unit) const { return rings_bytes(unit) + rows_bytes(unit); }
  constexpr long long smem_bytes(GemvUnit unit) const {
    return mbarriers_start(unit) + (has_producer ? 2 * ring_units * kMbarrierBytes + kSwizzleAlignment : 0);
  }

  constexpr LaunchConfig launch(GemvUnit unit, int maps) const {
    return {.threads = threads() + (has_producer ? kWarpSize : 0),
            .blocks_per_sm = blocks_per_sm,
            .cluster = split_k,
            .smem_bytes = larger(smem_bytes(unit), least_smem_bytes),
            .tensor_maps = has_producer ? maps : 0,
            .defers_pdl_wait = true,
            .defers_pdl_signal = is_grouped || has_producer};
  }
};
BRAZE_CONFIG(GemvTiling, rows, channel_tiles, strips, warps, split_k, blocks_per_sm, slices, is_grouped, has_producer,
             ring_units, lead_units, has_prologue, prologue_slots, least_smem_bytes)

struct GemvDenseConfig {
  static constexpr SkeletonInfo kSkeleton{"streaming_matmul", "native/kernels/gemm/gemv_dense_loader.cuh"};
  GemvTiling tiling;

  static constexpr GemvUnit unit() { return {kSwizzleWidth, swizzled_bytes(kStripChannels, kSwizzleWidth)}; }
  static constexpr int maps() { return 1; }
  constexpr LaunchConfig launch() const { return tiling.launch(unit(), maps()); }
};
BRAZE_CONFIG(GemvDenseConfig, tiling)

struct GemvPackedConfig {
  static constexpr SkeletonInfo kSkeleton{"streaming_matmul", "native/kernels/gemm/gemv_packed_loader.cuh"};
  GemvTiling tiling;
  PackedFormat format;

  constexpr GemvUnit unit() const { return {kSlabDepth, format.strip_bytes(kSlabDepth)}; }
  constexpr int maps() const { return format.zero_bytes > 0 ? 3 : 2; }  // of the codes, the scales and the zeros
  // The most that a stage's slices touch.
  constexpr int stage_groups() const {
    if (format.group <= kSlabDepth) return tiling.warps * format.groups_in(kSlabDepth);
    return static_cast<int>((tiling.warps - 1) / (format.group / kSlabDepth) + 2);
  }
  constexpr LaunchConfig launch() const { return tiling.launch(unit(), maps()); }
};
BRAZE_CONFIG(GemvPackedConfig, tiling, format)

}  // namespace braze
