// The configs of the skeletons in this folder.
#pragma once

#include "braze/backends/native/kernels/common/configs.h"

namespace braze {

struct PlainAttentionConfig {
  static constexpr SkeletonInfo kSkeleton{"plain_attention", "native/kernels/attention/plain_attention.cuh"};
  int warps;
  int columns;  // of the result, for each warp

  constexpr LaunchConfig launch() const { return {warps * kWarpSize}; }
};
BRAZE_CONFIG(PlainAttentionConfig, warps, columns)

// The floats in a row of results, as a warp stages its 16 for the epilogue.
constexpr int staging_stride(int columns) { return columns + 8; }

// What a block of either tensor-core kernel works on at a time. Its shared memory has the queries, and then the stages,
// each a tile of K and one of V. At the end, each warp's staged results take it over.
struct AttentionTiles {
  int queries;
  int keys;
  int depth;  // these two with their padding
  int columns;
  int stages;

  constexpr int stage_bytes() const { return swizzled_bytes(keys, depth) + swizzled_bytes(keys, columns); }
  constexpr int bytes() const { return swizzled_bytes(queries, depth) + stages * stage_bytes(); }
  constexpr int staging_floats() const { return 16 * staging_stride(columns); }
};
BRAZE_CONFIG(AttentionTiles, queries, keys, depth, columns, stages)

struct FlashAttentionConfig {
  static constexpr SkeletonInfo kSkeleton{"flash_attention", "native/kernels/attention/flash_attention.cuh"};
  AttentionTiles tiles;
  int warps;

  constexpr int bands() const { return tiles.queries / (16 * warps); }  // of 16 queries, for each warp
  constexpr LaunchConfig launch() const {
    return {.threads = warps * kWarpSize,
            .smem_bytes = larger(tiles.bytes(), warps * tiles.staging_floats() * kFloatBytes)};
  }
};
BRAZE_CONFIG(FlashAttentionConfig, tiles, warps)

struct WgmmaAttentionConfig {
  static constexpr SkeletonInfo kSkeleton{"wgmma_attention", "native/kernels/attention/wgmma_attention.cuh"};
  AttentionTiles tiles;
  int blocks_per_sm;

  constexpr int warps() const { return tiles.queries / 16; }
  constexpr LaunchConfig launch() const {
    return {.threads = warps() * kWarpSize,
            .blocks_per_sm = blocks_per_sm,
            .smem_bytes = larger(kSwizzleAlignment + tiles.bytes(), warps() * tiles.staging_floats() * kFloatBytes)};
  }
};
BRAZE_CONFIG(WgmmaAttentionConfig, tiles, blocks_per_sm)

// A head's attention over part of the keys is a row of floats: its values, then its peak and its total.
constexpr int partial_floats(int head_size) { return head_size + 4; }

struct DecodeAttentionConfig {
  static constexpr SkeletonInfo kSkeleton{"decode_attention", "native/kernels/attention/decode_attention.cuh"};
  static constexpr int kTileKeys = 16;
  int head_size;
  int gqa_group;  // the heads of Q to each of K and V
  int warps;
  int stages;
  int cluster;  // the blocks that share a head's keys, and merge through shared memory
  int parts;    // or through global memory and a second launch
  int blocks_per_sm = 1;

  constexpr int blocks() const { return cluster * parts; }  // for each head of K and V

  // Shared memory has each warp's ring, which its partial results take over. Behind the rings are the new token's
  // results, the inbox of the cluster's, the queries and an mbarrier.
  constexpr int results_bytes() const { return gqa_group * partial_floats(head_size) * kFloatBytes; }
  constexpr int warp_bytes() const {
    return larger(2 * stages * swizzled_bytes(kTileKeys, head_size), padded(results_bytes(), kSwizzleRowBytes));
  }
  constexpr int inbox_start() const { return warps * warp_bytes() + results_bytes(); }
  constexpr int queries_start() const { return inbox_start() + (cluster > 1 ? cluster * results_bytes() : 0); }
  constexpr int query_stride() const { return head_size + 8; }
  constexpr int mbarrier_start() const { return queries_start() + gqa_group * query_stride() * kHalfBytes; }

  constexpr LaunchConfig launch() const {
    return {.threads = warps * kWarpSize,
            .blocks_per_sm = blocks_per_sm,
            .cluster = cluster,
            .smem_bytes = mbarrier_start() + kMbarrierBytes,
            .defers_pdl_wait = true};
  }
};
BRAZE_CONFIG(DecodeAttentionConfig, head_size, gqa_group, warps, stages, cluster, parts, blocks_per_sm)

struct MergeAttentionConfig {
  static constexpr SkeletonInfo kSkeleton{"merge_attention", "native/kernels/attention/merge_attention.cuh"};
  static constexpr int kThreads = kWarpSize;
  int parts;

  static constexpr LaunchConfig launch() { return {kThreads}; }
};
BRAZE_CONFIG(MergeAttentionConfig, parts)

struct CacheAppendConfig {
  static constexpr SkeletonInfo kSkeleton{"cache_append", "native/kernels/attention/cache_append.cuh"};
  int threads;

  constexpr LaunchConfig launch() const { return {threads}; }
};
BRAZE_CONFIG(CacheAppendConfig, threads)

}  // namespace braze
