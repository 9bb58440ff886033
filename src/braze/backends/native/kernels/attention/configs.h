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

// What a block of a tensor-core kernel works on at a time.
struct AttentionTiles {
  int queries;
  int keys;
  int depth;  // these two with their padding
  int columns;
  int column_parts;  // a head of V that is too wide for the registers is several tiles, which each compute the scores
  int element_bytes;

  // Shared memory's tiles count in 16 bits.
  constexpr int width_of(int elements) const { return elements * element_bytes / kHalfBytes; }
  constexpr int query_bytes() const { return swizzled_bytes(queries, width_of(depth)); }
  constexpr int key_bytes() const { return swizzled_bytes(keys, width_of(depth)); }
  constexpr int value_bytes() const { return swizzled_bytes(keys, width_of(columns)); }
};
BRAZE_CONFIG(AttentionTiles, queries, keys, depth, columns, column_parts, element_bytes)

struct FlashAttentionConfig {
  static constexpr SkeletonInfo kSkeleton{"flash_attention", "native/kernels/attention/flash_attention.cuh"};
  AttentionTiles tiles;
  int warps;
  bool holds_queries;  // in registers

  constexpr int bands() const { return tiles.queries / (16 * warps); }  // of 16 queries, for each warp
  // Shared memory has the queries, and then two stages, each a tile of K and one of V.
  constexpr int stage_bytes() const { return tiles.key_bytes() + tiles.value_bytes(); }
  constexpr LaunchConfig launch() const {
    return {.threads = warps * kWarpSize, .smem_bytes = tiles.query_bytes() + 2 * stage_bytes()};
  }
};
BRAZE_CONFIG(FlashAttentionConfig, tiles, warps, holds_queries)

struct WgmmaAttentionConfig {
  static constexpr SkeletonInfo kSkeleton{"wgmma_attention", "native/kernels/attention/wgmma_attention.cuh"};
  static constexpr int kTaskBytes = 48, kTasks = 4;
  // A tensor map finds a head by its offset, in steps of 16 bytes. That takes two coordinates of 32 bits.
  static constexpr int kOffsetStep = 8, kLowOffsets = 1 << 20;
  AttentionTiles tiles;
  int stages;  // of K, and of V
  int query_stages;
  int blocks_per_sm;
  bool stages_results;       // in shared memory, which needs an epilogue that only stores
  bool is_fp8;               // the cache
  int box_keys;              // over pages, those of one copy: a divisor of both a page and a tile
  bool takes_pairs = false;  // of a short causal tile and a long one: see TileOrder

  constexpr int consumers() const { return tiles.queries / 64; }  // warpgroups
  // With several, the producer is a whole warpgroup, so that it can give them its registers.
  constexpr int warps() const { return 4 * consumers() + (consumers() > 1 ? 4 : 1); }
  constexpr int producer_registers() const { return consumers() == 2 ? 40 : 32; }
  constexpr int consumer_registers() const {
    return consumers() == 3 ? 160 : consumers() == 2 ? 232 : blocks_per_sm == 2 ? 168 : 255;
  }

  // Shared memory has the rings of Q, K and V, each warp's tile of results, the tasks, the rings' mbarriers, and
  // for an FP8 cache the queue of stages to widen: for each place, two mbarriers and an entry of their size.
  constexpr int queue_places() const { return is_fp8 ? 2 * stages + 1 : 0; }
  constexpr int keys_start() const { return query_stages * tiles.query_bytes(); }
  constexpr int values_start() const { return keys_start() + stages * tiles.key_bytes(); }
  constexpr int results_start() const { return values_start() + stages * tiles.value_bytes(); }
  constexpr int tasks_start() const {
    return results_start() + (stages_results ? swizzled_bytes(tiles.queries, kSwizzleWidth) : 0);
  }
  constexpr int mbarriers_start(int ring) const {
    return tasks_start() + kTasks * kTaskBytes + ring * 2 * larger(stages, query_stages) * kMbarrierBytes;
  }
  constexpr LaunchConfig launch() const {
    return {.threads = warps() * kWarpSize,
            .blocks_per_sm = blocks_per_sm,
            .smem_bytes = kSwizzleAlignment + mbarriers_start(3) + 3 * queue_places() * kMbarrierBytes,
            .tensor_maps = 3,
            .defers_pdl_wait = true};
  }
};
BRAZE_CONFIG(WgmmaAttentionConfig, tiles, stages, query_stages, blocks_per_sm, stages_results, is_fp8, box_keys,
             takes_pairs)

// A head's attention over part of the keys is a row of floats: its values, then its peak and its total.
constexpr int partial_floats(int head_size) { return head_size + 4; }

struct DecodeAttentionConfig {
  static constexpr SkeletonInfo kSkeleton{"decode_attention", "native/kernels/attention/decode_attention.cuh"};
  static constexpr int kTileKeys = 16;
  static constexpr int kMostTokens = kTileKeys / 2;
  int head_size;
  int gqa_group;  // the heads of Q that a block takes, all of one head of K and V
  int warps;
  int stages;
  // The blocks that share each sequence's keys, and merge through shared memory. With 0, the grid shares the keys of
  // all the sequences evenly, and a second launch merges.
  int cluster;
  bool is_fp8 = false;  // the cache
  int blocks_per_sm = 1;
  int tokens = 1;  // the most new ones of a sequence. With more than 1 it takes no sequence that has only 1

  constexpr bool takes(int new_tokens) const { return new_tokens <= tokens && new_tokens > (tokens > 1 ? 1 : 0); }
  constexpr int queries() const { return gqa_group * tokens; }  // of a block
  constexpr bool is_balanced() const { return cluster == 0; }
  constexpr int depth() const { return static_cast<int>(padded(head_size, is_fp8 ? 32 : 16)); }
  constexpr int query_halves() const { return (queries() + 7) / 8; }  // of a fragment's 16 rows
  // Of a cached row, in 16 bits.
  constexpr int row_width() const { return is_fp8 ? head_size / 2 : head_size; }

  // Shared memory has each warp's ring, which its partial results take over. Behind the rings are the new tokens'
  // tile, the inbox of the cluster's results, the queries and an mbarrier.
  constexpr int tile_bytes() const { return swizzled_bytes(kTileKeys, row_width()); }
  constexpr int result_bytes() const { return partial_floats(head_size) * kFloatBytes; }
  constexpr int warp_bytes() const {
    const int results = queries() * result_bytes();
    return larger(2 * stages * tile_bytes(), padded(results, kSwizzleRowBytes));
  }
  constexpr int inbox_start() const { return warps * warp_bytes() + tile_bytes(); }
  constexpr int queries_start() const {
    return inbox_start() + (cluster > 1 ? static_cast<int>(padded(queries(), cluster)) * result_bytes() : 0);
  }
  constexpr int query_stride() const { return depth() + 8; }
  constexpr int mbarrier_start() const { return queries_start() + queries() * query_stride() * kHalfBytes; }

  constexpr LaunchConfig launch() const {
    return {.threads = warps * kWarpSize,
            .blocks_per_sm = blocks_per_sm,
            .cluster = larger(cluster, 1),
            .smem_bytes = mbarrier_start() + kMbarrierBytes,
            .defers_pdl_wait = true,
            .defers_pdl_signal = cluster > 0};
  }
};
BRAZE_CONFIG(DecodeAttentionConfig, head_size, gqa_group, warps, stages, cluster, is_fp8, blocks_per_sm, tokens)

struct MergeAttentionConfig {
  static constexpr SkeletonInfo kSkeleton{"merge_attention", "native/kernels/attention/merge_attention.cuh"};
  int threads;

  constexpr LaunchConfig launch() const { return {.threads = threads, .defers_pdl_wait = true}; }
};
BRAZE_CONFIG(MergeAttentionConfig, threads)

struct CacheAppendConfig {
  static constexpr SkeletonInfo kSkeleton{"cache_append", "native/kernels/attention/cache_append.cuh"};
  int threads;

  constexpr LaunchConfig launch() const { return {threads}; }
};
BRAZE_CONFIG(CacheAppendConfig, threads)

struct DeltaRuleConfig {
  static constexpr SkeletonInfo kSkeleton{"delta_rule", "native/kernels/attention/delta_rule.cuh"};
  int threads;

  constexpr LaunchConfig launch() const { return {.threads = threads, .defers_pdl_wait = true}; }
};
BRAZE_CONFIG(DeltaRuleConfig, threads)

struct ChunkedDeltaRuleConfig {
  static constexpr SkeletonInfo kSkeleton{"chunked_delta_rule", "native/kernels/attention/chunked_delta_rule.cuh"};
  static constexpr int kChunk = 32;
  static constexpr int kSystemStride = kChunk + 4;
  int key_size;
  int value_size;
  int window_floats;  // the convolution's

  // Shared memory has a chunk's queries and keys, two squares of its tokens, and its values. Then come floats: a third
  // square, two gates for each token, and the window.
  constexpr int squares_start() const { return 2 * swizzled_bytes(kChunk, key_size); }
  constexpr int values_start() const { return squares_start() + 2 * swizzled_bytes(kChunk, kChunk); }
  constexpr int value_stride() const { return value_size + 8; }
  constexpr int floats_start() const { return values_start() + kChunk * value_stride() * kHalfBytes; }

  constexpr LaunchConfig launch() const {
    return {.threads = value_size / 16 * kWarpSize,
            .smem_bytes = floats_start() + (kChunk * (kSystemStride + 2) + window_floats) * kFloatBytes,
            .defers_pdl_wait = true};
  }
};
BRAZE_CONFIG(ChunkedDeltaRuleConfig, key_size, value_size, window_floats)

}  // namespace braze
