// The configs of the CPU's skeletons.
#pragma once

#include "braze/backends/codegen/kernels/config.h"

namespace braze {

struct CpuPointwiseConfig {
  static constexpr SkeletonInfo kSkeleton{"pointwise", "cpu/kernels/pointwise.h"};
  long long task_vectors;
};
BRAZE_CONFIG(CpuPointwiseConfig, task_vectors)

struct CpuRowsConfig {
  static constexpr SkeletonInfo kSkeleton{"rows", "cpu/kernels/rows.h"};
  int lanes;
  long long task_rows;
};
BRAZE_CONFIG(CpuRowsConfig, lanes, task_rows)

struct CpuHorizontalConfig {
  static constexpr SkeletonInfo kSkeleton{"pack", "cpu/kernels/horizontal.h"};
};
BRAZE_CONFIG(CpuHorizontalConfig)

struct CpuMatmulConfig {
  static constexpr SkeletonInfo kSkeleton{"matmul", "cpu/kernels/matmul.h"};
  long long tile_rows;
  long long tile_columns;
};
BRAZE_CONFIG(CpuMatmulConfig, tile_rows, tile_columns)

struct CpuAttentionConfig {
  static constexpr SkeletonInfo kSkeleton{"attention", "cpu/kernels/attention.h"};
  long long tile_rows;
};
BRAZE_CONFIG(CpuAttentionConfig, tile_rows)

struct CpuCacheAppendConfig {
  static constexpr SkeletonInfo kSkeleton{"cache_append", "cpu/kernels/cache_append.h"};
  long long task_vectors;
};
BRAZE_CONFIG(CpuCacheAppendConfig, task_vectors)

struct CpuDeltaRuleConfig {
  static constexpr SkeletonInfo kSkeleton{"delta_rule", "cpu/kernels/delta_rule.h"};
};
BRAZE_CONFIG(CpuDeltaRuleConfig)

struct CpuRouteConfig {
  static constexpr SkeletonInfo kSkeleton{"route", "cpu/kernels/route.h"};
};
BRAZE_CONFIG(CpuRouteConfig)

struct CpuSampleConfig {
  static constexpr SkeletonInfo kSkeleton{"sample", "cpu/kernels/sample.h"};
};
BRAZE_CONFIG(CpuSampleConfig)

struct CpuFeedConfig {
  static constexpr SkeletonInfo kSkeleton{"feed", "cpu/kernels/feed.h"};
};
BRAZE_CONFIG(CpuFeedConfig)

}  // namespace braze
