// What every native kernel's config is made of, and the configs of the skeletons in this folder.
#pragma once

#include "braze/backends/codegen/kernels/config.h"

namespace braze {

constexpr int kWarpSize = 32;
constexpr int kWarpgroupThreads = 4 * kWarpSize;
constexpr int kHalfBytes = 2;
constexpr int kFloatBytes = 4;
constexpr int kMbarrierBytes = 8;

// Tiles in shared memory have rows of 64 16-bit elements, swizzled: the 16-byte piece c of row r lies at c ^ (r % 8).
// The eight rows of a matrix then fall in different banks. Padding would do that too, but it halves cp.async's speed.
// For wgmma and TMA a tile starts on a multiple of 1,024 bytes.
constexpr int kSwizzleWidth = 64;
constexpr int kSwizzleRowBytes = 128;
constexpr int kSwizzleAlignment = 1024;

// A wider matrix is several tiles side by side.
constexpr int swizzled_bytes(int rows, int width) { return rows * padded(width, kSwizzleWidth) * kHalfBytes; }

// Each config has launch(). The kernel's bounds and its launch both come from that.
struct LaunchConfig {
  int threads;
  int blocks_per_sm = 0;  // that the registers must leave room for. 0 leaves it to the assembler
  int cluster = 1;
  long long smem_bytes = 0;  // dynamic
  int tensor_maps = 0;
  bool defers_pdl_wait = false;    // the skeleton has weights to load first, and calls pdl_wait() itself
  bool defers_pdl_signal = false;  // and pdl_launch_dependents()
};

// How a matrix of results is cut up: the argument of a TileScheduler.
struct TileGrid {
  int rows;  // of a block's tile
  int columns;
  int band;                       // how many clusters' tiles the order goes down before it moves across
  int cluster_rows = 1;           // the tiles that the blocks of a cluster take together
  int split_k = 1;                // or the blocks of a cluster that share one tile's K
  bool is_often_one_row = false;  // of tiles. A branch then saves the divisions, at the price of a few registers
  int groups = 0;                 // of a grouped matmul

  constexpr int cluster() const { return cluster_rows * split_k; }
  // Of shared memory, for where each group's rows and tiles start.
  constexpr int table_bytes() const { return groups > 0 ? (groups + 1) * 8 : 0; }
};

struct PointwiseConfig {
  static constexpr SkeletonInfo kSkeleton{"pointwise", "native/kernels/common/pointwise.cuh"};
  int threads;

  constexpr LaunchConfig launch() const { return {threads}; }
};
BRAZE_CONFIG(PointwiseConfig, threads)

// It waits for the launch before it as soon as it starts, whatever its members would do alone.
struct HorizontalConfig {
  static constexpr SkeletonInfo kSkeleton{"pack", "native/kernels/common/horizontal.cuh"};
  int threads;

  constexpr LaunchConfig launch() const { return {threads}; }
};
BRAZE_CONFIG(HorizontalConfig, threads)

}  // namespace braze
