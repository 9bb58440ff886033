// The configs of the skeletons in this folder.
#pragma once

#include "braze/backends/native/kernels/common/configs.h"

namespace braze {

struct RowReduceConfig {
  static constexpr SkeletonInfo kSkeleton{"row_reduce", "native/kernels/reduction/row_reduce.cuh"};
  int threads;
  int threads_per_row;
  int slots;  // the vectors of a row that each thread keeps in registers. With 0, each fold reads the row again

  constexpr int blocks_per_row() const { return (threads_per_row + threads - 1) / threads; }
  constexpr int rows_per_block() const { return (threads + threads_per_row - 1) / threads_per_row; }
  constexpr LaunchConfig launch() const {
    return {.threads = threads, .cluster = blocks_per_row(), .defers_pdl_wait = true};
  }
};
BRAZE_CONFIG(RowReduceConfig, threads, threads_per_row, slots)

struct ColumnReduceConfig {
  static constexpr SkeletonInfo kSkeleton{"column_reduce", "native/kernels/reduction/column_reduce.cuh"};
  int warps;

  constexpr LaunchConfig launch() const { return {warps * kWarpSize}; }
};
BRAZE_CONFIG(ColumnReduceConfig, warps)

struct ScanConfig {
  static constexpr SkeletonInfo kSkeleton{"scan", "native/kernels/reduction/scan.cuh"};
  int warps;

  constexpr LaunchConfig launch() const { return {warps * kWarpSize}; }
};
BRAZE_CONFIG(ScanConfig, warps)

struct RouteConfig {
  static constexpr SkeletonInfo kSkeleton{"route", "native/kernels/reduction/route.cuh"};
  static constexpr int kWarps = 8;
  static constexpr int kFewTokens = 16;
  bool sorts;  // or it only chooses, ahead of the launch that sorts, which more tokens than a few need

  static constexpr LaunchConfig launch() { return {kWarps * kWarpSize}; }
};
BRAZE_CONFIG(RouteConfig, sorts)

struct SampleConfig {
  static constexpr SkeletonInfo kSkeleton{"sample", "native/kernels/reduction/sample.cuh"};
  // As many warps as a warp has lanes, so that any warp can fold all their results at once.
  static constexpr int kThreads = kWarpSize * kWarpSize;
  int cluster = 1;  // the blocks that a row's threads are spread over

  constexpr LaunchConfig launch() const { return {.threads = kThreads / cluster, .cluster = cluster}; }
};
BRAZE_CONFIG(SampleConfig, cluster)

struct FeedConfig {
  static constexpr SkeletonInfo kSkeleton{"feed", "native/kernels/reduction/feed.cuh"};

  static constexpr LaunchConfig launch() { return {8 * kWarpSize}; }
};
BRAZE_CONFIG(FeedConfig)

}  // namespace braze
