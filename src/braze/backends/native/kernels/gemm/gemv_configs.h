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
  int ring_units = 0;
  int early_units = 0;  // that are asked for before the rows
  bool has_prologue = false;
  int prologue_slots = 0;  // as a RowReduceConfig's
  int least_smem_bytes = 0;

  constexpr int threads() const { return warps * kWarpSize; }
  constexpr int threads_per_row() const { return threads() / rows; }

  // Shared memory has each warp's ring, which its partial sums take over, and then the rows.
  constexpr int partial_bytes() const { return rows * strips * kStripChannels * kFloatBytes; }
  constexpr int ring_bytes(GemvUnit unit) const { return ring_units * unit.bytes; }
  constexpr long long row_stride(GemvUnit unit) const { return slices * unit.depth + 8; }
  constexpr long long rows_bytes(GemvUnit unit) const { return rows * row_stride(unit) * kHalfBytes; }

  constexpr LaunchConfig launch(GemvUnit unit) const {
    const int rings_bytes = warps * ring_bytes(unit);
    return {.threads = threads(),
            .blocks_per_sm = blocks_per_sm,
            .cluster = split_k,
            .smem_bytes = larger(rings_bytes + rows_bytes(unit), least_smem_bytes),
            .defers_pdl_wait = true,
            .defers_pdl_signal = is_grouped};
  }
};
BRAZE_CONFIG(GemvTiling, rows, channel_tiles, strips, warps, split_k, blocks_per_sm, slices, is_grouped, ring_units,
             early_units, has_prologue, prologue_slots, least_smem_bytes)

struct GemvDenseConfig {
  static constexpr SkeletonInfo kSkeleton{"streaming_matmul", "native/kernels/gemm/gemv_dense_loader.cuh"};
  GemvTiling tiling;

  static constexpr GemvUnit unit() { return {kSwizzleWidth, swizzled_bytes(kStripChannels, kSwizzleWidth)}; }
  constexpr LaunchConfig launch() const { return tiling.launch(unit()); }
};
BRAZE_CONFIG(GemvDenseConfig, tiling)

// A unit has the codes, and then each group's scales and zeros.
struct GemvPackedConfig {
  static constexpr SkeletonInfo kSkeleton{"streaming_matmul", "native/kernels/gemm/gemv_packed_loader.cuh"};
  GemvTiling tiling;
  PackedFormat format;

  constexpr GemvUnit unit() const { return {kSlabDepth, format.strip_bytes(kSlabDepth)}; }
  constexpr LaunchConfig launch() const { return tiling.launch(unit()); }
};
BRAZE_CONFIG(GemvPackedConfig, tiling, format)

}  // namespace braze
