// The configs of the Hopper GEMM: one for each weight format, around the tiling that all share.
#pragma once

#include "braze/backends/native/kernels/gemm/configs.h"

namespace braze {

constexpr int kWidthStep = 16;

// How many tiles a launch shares out by stream-K, which may be none.
struct StreamShare {
  unsigned tiles = 0;
  unsigned chunk_steps = 0;  // of those, for each block
};

// How a launch deals its tiles, and what the busiest block then takes, in steps of K.
struct Dealing {
  StreamShare share;
  float steps;
};

// A tile is m() x n, as wgmma names them. A format decides which of the two the result's rows go along.
struct WgmmaTiling {
  int n;
  int consumers;           // the warpgroups of a team
  int bands;               // of 64 along M, for each consumer
  int teams = 1;           // take a block's stages in turn, and so split its K
  int split_k = 1;         // blocks of a cluster that share a tile's K
  int multicast = 1;       // or that take neighbours along M, and each load a part of the B operand for all
  bool ping_pong = false;  // two consumers have a tile each, so that one's epilogue hides behind the other's products
  int blocks_per_sm = 1;
  int stages = 0;
  int widths = 1;  // the kernel also has main loops for narrower tiles, and takes the one that suits the launch
  int producer_warps = 4;
  // What setmaxnreg leaves each side. With 0, all keep what they start with.
  int producer_registers = 0;
  int consumer_registers = 0;
  bool splits_by_warp = false;  // see split_k.cuh
  bool inbox_in_ring = false;   // split-K's sums take over the stages, at the price of waiting for all to leave them
  int least_smem_bytes = 0;
  int groups = 0;        // of a grouped matmul
  bool streams = false;  // see stream_k.cuh

  constexpr int sharers() const { return ping_pong ? 1 : consumers; }  // the warpgroups on one tile
  constexpr int m() const { return sharers() * bands * 64; }
  constexpr int warpgroups() const { return consumers * teams; }
  constexpr int parts() const { return teams * split_k; }  // of K
  constexpr int accumulators() const { return bands * n / 2; }
  constexpr int width(int index) const { return n - kWidthStep * index; }
  // In proportion to a tile's time: its width, and some more for the A operand.
  static constexpr int tile_cost(int width) { return width + 32; }
  // An item is a warp's 16 x 8 of the sums.
  constexpr int warp_items() const { return bands * n / 8; }
  constexpr int team_items() const { return 4 * sharers() * warp_items(); }
  static constexpr int kFlagFloats = 32;
  constexpr int streamed_warp_floats() const { return kFlagFloats + warp_items() * 4 * kWarpSize; }

  // Stream-K takes the last wave and the one before it, so that a tile has two parts unless there are too few tiles.
  constexpr Dealing deal(unsigned tiles, unsigned blocks, unsigned steps, int step_depth) const {
    constexpr float kPartDepth = 224;  // leaving a part's sums, or adding them, takes as long as so much of K
    const unsigned waves = (tiles + blocks - 1) / blocks;
    const Dealing whole{{}, static_cast<float>(waves) * static_cast<float>(steps)};
    if (!streams || tiles == 0) return whole;
    const unsigned whole_waves = waves > 2 ? waves - 2 : 0;
    const unsigned shared = tiles - whole_waves * blocks;
    const unsigned chunk = (shared * steps + blocks - 1) / blocks;
    const unsigned trips = waves > 1 ? 2 : 2 + (steps - 1) / chunk;
    const float streamed = static_cast<float>(whole_waves) * static_cast<float>(steps) + static_cast<float>(chunk) +
                           static_cast<float>(trips) * kPartDepth / static_cast<float>(step_depth);
    return streamed < whole.steps ? Dealing{{shared, chunk}, streamed} : whole;
  }

  // Shared memory, once it is aligned, has the ring of stages, split-K's inbox, and mbarriers: the pipeline's,
  // split-K's, and any of the loader's own or else the groups' table.
  constexpr int inbox_bytes() const { return parts() > 1 ? teams * m() * n * kFloatBytes : 0; }
  constexpr int inbox_start(int stage_bytes) const { return inbox_in_ring ? 0 : stages * stage_bytes; }
  constexpr int mbarriers_start(int stage_bytes) const {
    return larger(stages * stage_bytes, inbox_start(stage_bytes) + inbox_bytes());
  }
  constexpr int inbox_mbarrier_start(int stage_bytes) const {
    return mbarriers_start(stage_bytes) + 2 * stages * kMbarrierBytes;
  }

  constexpr int table_start(int stage_bytes) const { return inbox_mbarrier_start(stage_bytes) + kMbarrierBytes; }

  constexpr LaunchConfig launch(int stage_bytes, int maps_per_width, int loader_mbarriers = 0) const {
    const int end =
        table_start(stage_bytes) + loader_mbarriers * kMbarrierBytes + TileGrid{.groups = groups}.table_bytes();
    return {.threads = warpgroups() * kWarpgroupThreads + producer_warps * kWarpSize,
            .blocks_per_sm = blocks_per_sm,
            .cluster = multicast * split_k,
            .smem_bytes = larger(kSwizzleAlignment + end, least_smem_bytes),
            .tensor_maps = widths * maps_per_width,
            .defers_pdl_wait = true};
  }
};
BRAZE_CONFIG(WgmmaTiling, n, consumers, bands, teams, split_k, multicast, ping_pong, blocks_per_sm, stages, widths,
             producer_warps, producer_registers, consumer_registers, splits_by_warp, inbox_in_ring, least_smem_bytes,
             groups, streams)

// 16-bit weights. A stage has the left operand's rows, along M, and then the weights.
struct WgmmaDenseConfig {
  static constexpr SkeletonInfo kSkeleton{"wgmma_matmul", "native/kernels/gemm/wgmma_dense_loader.cuh"};
  enum Map { kLeftMap, kRightMap, kLastRowsMap, kMaps };
  WgmmaTiling tiling;
  bool left_is_batched = false;
  bool right_is_batched = false;
  bool right_is_weight = false;
  bool map_shuffles = false;  // the weights' rows, which saves the epilogue from shuffling the sums

  static constexpr int depth() { return kSwizzleWidth; }  // of a stage
  constexpr int left_bytes() const { return swizzled_bytes(tiling.m(), depth()); }
  constexpr int right_bytes() const { return swizzled_bytes(tiling.n, depth()); }
  constexpr int stage_bytes() const { return left_bytes() + right_bytes(); }
  constexpr TileGrid grid() const {
    return {.rows = tiling.m(),
            .columns = tiling.n,
            .band = 16 / tiling.multicast,
            .cluster_rows = tiling.multicast,
            .split_k = tiling.split_k,
            .groups = tiling.groups};
  }
  constexpr LaunchConfig launch() const { return tiling.launch(stage_bytes(), kMaps); }
};
BRAZE_CONFIG(WgmmaDenseConfig, tiling, left_is_batched, right_is_batched, right_is_weight, map_shuffles)

// Packed weights, along M. The ring has every stage's rows, which must stay aligned, and then every stage's weights.
struct WgmmaPackedConfig {
  static constexpr SkeletonInfo kSkeleton{"wgmma_packed_matmul", "native/kernels/gemm/wgmma_packed_loader.cuh"};
  enum Map { kRowsMap, kMaps };
  // One each for rows, codes and groups. With few rows, one thread can't start copies as fast as memory serves them.
  static constexpr int kProducers = 3;
  WgmmaTiling tiling;
  PackedFormat format;
  int chunks = 1;            // in a stage
  int batch_steps = 2;       // the wgmmas, of 16 of K each, that are committed together
  bool scales_sums = false;  // in place of the weights, which for few rows is less work. A stage lies within one group

  constexpr int depth() const { return chunks * kChunkDepth; }
  constexpr int chunk_rows_bytes() const { return swizzled_bytes(tiling.n, kChunkDepth); }
  constexpr int weight_bytes() const { return tiling.m() / kStripChannels * format.strip_bytes(depth()); }
  constexpr int stage_bytes() const { return chunks * chunk_rows_bytes() + weight_bytes(); }
  constexpr TileGrid grid() const {
    return {.rows = tiling.n,
            .columns = tiling.m(),
            .band = (1024 + tiling.n / 2) / tiling.n,
            .split_k = tiling.split_k,
            .is_often_one_row = true,
            .groups = tiling.groups};
  }
  constexpr LaunchConfig launch() const { return tiling.launch(stage_bytes(), kMaps); }
};
BRAZE_CONFIG(WgmmaPackedConfig, tiling, format, chunks, batch_steps, scales_sums)

// f32, with the weights along M, packed or not. The ring has every stage's rows, as a plane of bf16 for each of their
// terms, and then every stage's weights. After the tiling's mbarriers are those that say a stage's rows have landed.
struct WgmmaF32Config {
  static constexpr SkeletonInfo kSkeleton{"wgmma_f32_matmul", "native/kernels/gemm/wgmma_f32_loader.cuh"};
  enum Map { kRowsMap, kWeightsMap, kMaps };
  static constexpr int kPlanes = 3;
  static constexpr int kConverters = 3;  // the warps that split the rows
  static constexpr int kBoxDepth = kSwizzleRowBytes / kFloatBytes;
  WgmmaTiling tiling;
  PackedFormat format;  // of 0 bits, if the weights are f32
  bool left_is_batched = false;
  bool right_is_batched = false;
  bool right_is_weight = false;

  constexpr bool is_packed() const { return format.bits > 0; }
  static constexpr int depth() { return kChunkDepth; }
  constexpr int plane_bytes() const { return swizzled_bytes(tiling.n, depth()); }
  constexpr int weight_bytes() const {
    return is_packed() ? tiling.m() / kStripChannels * format.strip_bytes(depth()) : tiling.m() * depth() * kFloatBytes;
  }
  constexpr int stage_bytes() const { return kPlanes * plane_bytes() + weight_bytes(); }
  constexpr int landed_start() const { return tiling.inbox_mbarrier_start(stage_bytes()) + kMbarrierBytes; }
  constexpr TileGrid grid() const {
    return {.rows = tiling.n, .columns = tiling.m(), .band = 12, .split_k = tiling.split_k, .is_often_one_row = true};
  }
  constexpr LaunchConfig launch() const { return tiling.launch(stage_bytes(), is_packed() ? 1 : kMaps, tiling.stages); }
};
BRAZE_CONFIG(WgmmaF32Config, tiling, format, left_is_batched, right_is_batched, right_is_weight)

}  // namespace braze
