// The GEMM on mma.sync, for every GPU. It suits few rows, where the time goes into reading the weights and into
// latency.
//
// The weights are mma's A operand and the tokens its N side, so rows come in eights. A block takes kChannels x kTokens
// of the result. K is split over its kDepthWarps sets of warps and, where there are clusters, over the kSplit blocks of
// one; the parts are added in a fixed order. Weights start loading before the launch before this one has ended.
//
// A loader, one for each weight format, says how weights get from memory to A fragments.
#pragma once

#include "braze/backends/native/kernels/common/cluster.cuh"
#include "braze/backends/native/kernels/common/tiles.cuh"
#include "braze/backends/native/kernels/gemm/group_tiles.cuh"
#include "braze/backends/native/kernels/gemm/mma_configs.h"

namespace braze {

template <auto C, class Region, class Loader>
class MmaGemm {
  static constexpr MmaTiling T = C.tiling;
  using Half = typename Region::Operand;
  static constexpr int kThreads = MmaTiling::kThreads, kChannels = T.channels, kTokens = T.tokens;
  static constexpr int kDepth = T.depth, kStages = T.stages, kSplit = T.split_k;
  static constexpr int kWarpChannels = T.warp_channels, kWarpTokens = T.warp_tokens;
  static constexpr int kChannelWarps = kChannels / kWarpChannels, kTokenWarps = kTokens / kWarpTokens;
  static constexpr int kDepthWarps = T.depth_warps();
  using TokenTile = SwizzledTile<kTokens, kDepth>;
  using Turn = typename Loader::Turn;
  using Sums = f32[kWarpChannels / 16][kWarpTokens / 8][4];
  static constexpr int kWeightBytes = C.weight_bytes(), kStageBytes = T.stage_bytes(kWeightBytes);
  static constexpr int kTurnDepth = C.kTurnDepth, kBand = T.grid().band;

  static constexpr int kLanes = Region::kLanes;
  static constexpr int kPartialStride = T.partial_stride(), kInboxStart = T.inbox_start(kWeightBytes);
  static constexpr int kVectorsPerToken = kChannels / kLanes, kVectors = kTokens * kVectorsPerToken;
  static constexpr int kOwnVectors = kVectors / kSplit, kVectorsEach = (kOwnVectors + kThreads - 1) / kThreads;
  static_assert(kDepth % (kTurnDepth * kDepthWarps) == 0 && T.groups == Region::kGroups);

  // The epilogue's loads start before the products, if the sums and the weights leave registers for them.
  static constexpr bool kFetchesEarly = sizeof(Sums) + sizeof(Turn) <= 80 * sizeof(u32);
  static constexpr int kFetches = kFetchesEarly || kVectorsEach < 4 ? kVectorsEach : 4;
  using Fetched = typename Region::Fetched[kFetches];

 public:
  // The blocks that read the same weights are neighbours, in bands of so few tokens that those stay in L2.
  BRAZE_FN MmaGemm(const Region& region, char* shared) : region_(region), shared_(shared) {
    const u32 token_tiles = ceil_div(region.rows(), kTokens);
    const u32 channel_tiles = ceil_div(region.columns(), kChannels);
    batch_ = blockIdx.x / kSplit / (token_tiles * channel_tiles);
    const u32 tile = blockIdx.x / kSplit % (token_tiles * channel_tiles);
    const auto [down, across] = rasterize<kBand>(tile, token_tiles, channel_tiles);
    first_channel_ = i64(across) * kChannels;
    first_token_ = i64(down) * kTokens;
  }

  BRAZE_FN MmaGemm(const Region& region, char* shared, const Tile& of_group)
      : region_(region),
        shared_(shared),
        batch_(0),
        first_channel_(of_group.column),
        first_token_(of_group.row),
        group_(of_group) {}

  BRAZE_FN void run() const {
    if constexpr (kSplit > 1) cluster_arrive();
    const i64 share = ceil_div(region_.depth(), kDepth * kSplit) * kDepth;
    const i64 first_k = rank() * share;
    const int depth = op::min(share, region_.depth() - first_k);  // below 1 if the blocks before have it all
    const int tokens = op::min<i64>(end_row(region_, group_) - first_token_, kTokens);
    Loader weights(region_, batch_, T.groups > 0 ? group_.group_column : first_channel_,
                   region_.columns() - first_channel_, first_k);
    TileLoader<kThreads, TokenTile, Half> token_loader(from(region_.left(batch_), first_token_, first_k));

    if constexpr (!T.right_is_weight) pdl_wait();
    BRAZE_UNROLL for (int stage = 0; stage < kStages - 1; ++stage) {
      if (stage * kDepth < depth) weights.start_loading(weight_stage(stage), depth - stage * kDepth);
    }
    weights.prefetch((kStages - 1) * kDepth, op::min(depth, T.prefetch_depth));
    pdl_wait();
    const auto start_loading_tokens = [&](int stage, int k) BRAZE_INLINE {
      if (k < depth) token_loader.start(token_stage(stage), tokens, depth - k);
      token_loader.move_right();
      cp_async_commit();
    };
    BRAZE_UNROLL for (int stage = 0; stage < kStages - 1; ++stage) start_loading_tokens(stage, stage * kDepth);

    Fetched fetched;
    if constexpr (kFetchesEarly) fetch(fetched, 0);

    Sums sums = {};
    for (int k = 0, stage = 0, spare = kStages - 1; k < depth; k += kDepth) {
      cp_async_wait<kStages - 2>();
      __syncthreads();
      const int ahead = k + (kStages - 1) * kDepth;
      if (ahead < depth) weights.start_loading(weight_stage(spare), depth - ahead);
      start_loading_tokens(spare, ahead);
      multiply(sums, stage);
      spare = stage;
      stage = next_stage<kStages>(stage);
    }
    __syncthreads();
    write_partials(sums);
    __syncthreads();
    if constexpr (kSplit > 1) send_to_owners();
    for (int first = 0; first < kOwnVectors; first += kFetches * kThreads) {
      if constexpr (!kFetchesEarly) fetch(fetched, first);
      finish(fetched, first);
    }
  }

 private:
  static BRAZE_FN int rank() { return blockIdx.x % kSplit; }
  static BRAZE_FN int warp() { return threadIdx.x / kWarpSize; }
  static BRAZE_FN int warp_channel() { return warp() % kChannelWarps * kWarpChannels; }
  static BRAZE_FN int warp_token() { return warp() / kChannelWarps % kTokenWarps * kWarpTokens; }
  static BRAZE_FN int warp_part() { return warp() / (kChannelWarps * kTokenWarps); }
  BRAZE_FN u32 weight_stage(int stage) const { return shared_address(shared_) + stage * kStageBytes; }
  BRAZE_FN TokenTile token_stage(int stage) const { return {weight_stage(stage) + kWeightBytes}; }
  BRAZE_FN f32* partial(int part, int token, int channel) const {
    return reinterpret_cast<f32*>(shared_) + (part * kTokens + token) * kPartialStride + channel;
  }
  BRAZE_FN f32* inbox(int sender, int own) const {
    return reinterpret_cast<f32*>(shared_ + kInboxStart) + (sender * kOwnVectors + own) * kLanes;
  }

  // Where in the result one of the vectors that this block finishes lies.
  struct Place {
    i64 row, vector;
  };
  BRAZE_FN Place place_of(int own) const {
    const int vector = rank() * kOwnVectors + own;
    return {first_token_ + vector / kVectorsPerToken, first_channel_ / kLanes + vector % kVectorsPerToken};
  }

  BRAZE_FN void multiply(Sums& sums, int stage) const {
    BRAZE_UNROLL for (int first = 0; first < kDepth; first += kTurnDepth * kDepthWarps) {
      const int k = first + warp_part() * kTurnDepth;
      Turn turn{shared_ + stage * kStageBytes, warp_channel(), k};
      BRAZE_UNROLL for (int step = 0; step < kTurnDepth / 16; step += 2) {
        multiply_two_steps(sums, turn, step, token_stage(stage), k + step * 16);
      }
    }
  }

  // One operand's fragments stay in registers while the other's pass by: the weights', if there are many tokens.
  static BRAZE_FN void multiply_two_steps(Sums& sums, Turn& turn, int step, TokenTile token_tile, int k) {
    constexpr int kTiles = kWarpChannels / 16, kEights = kWarpTokens / 8;
    const int me = threadIdx.x % kWarpSize;
    const u32 top = token_tile.at(warp_token() + me % 8, k + me / 8 * 8);
    u32 a[2][kTiles][4];
    u32 b[kEights][4];
    const auto load_tokens = [&](int eight) BRAZE_INLINE { ldmatrix(b[eight], top + TokenTile{0}.at(eight * 8, 0)); };
    const auto add_product = [&](int half, int tile, int eight) BRAZE_INLINE {
      mma<Half>(sums[tile][eight], a[half][tile], b[eight][2 * half], b[eight][2 * half + 1]);
    };
    constexpr bool kKeepsTokens = kWarpTokens <= 32;
    if constexpr (kKeepsTokens) BRAZE_LANES(kEights) load_tokens(lane);
    BRAZE_UNROLL for (int half = 0; half < 2; ++half) {
      BRAZE_UNROLL for (int tile = 0; tile < kTiles; ++tile) {
        turn.fragment(a[half][tile], tile, step + half);
        if constexpr (kKeepsTokens) BRAZE_LANES(kEights) add_product(half, tile, lane);
      }
    }
    if constexpr (!kKeepsTokens) {
      BRAZE_UNROLL for (int eight = 0; eight < kEights; ++eight) {
        load_tokens(eight);
        BRAZE_LANES(2 * kTiles) add_product(lane / kTiles, lane % kTiles, eight);
      }
    }
  }

  BRAZE_FN void write_partials(const Sums& sums) const {
    f32* mine = partial(warp_part(), warp_token() + threadIdx.x % 4 * 2,
                        warp_channel() + Loader::channel_of(threadIdx.x % kWarpSize / 4));
    BRAZE_UNROLL for (int tile = 0; tile < kWarpChannels / 16; ++tile) {
      BRAZE_UNROLL for (int eight = 0; eight < kWarpTokens / 8; ++eight) {
        BRAZE_LANES(4)
        mine[(eight * 8 + lane % 2) * kPartialStride + tile * 16 + Loader::channel_of(lane / 2 * 8)] =
            sums[tile][eight][lane];
      }
    }
  }

  BRAZE_FN void add_warps(f32 (&total)[kLanes], int vector) const {
    add_parts<kDepthWarps>(
        total, [&](int part) { return partial(part, vector / kVectorsPerToken, vector % kVectorsPerToken * kLanes); });
  }

  BRAZE_FN void send_to_owners() const {
    cluster_wait();
    BRAZE_UNROLL for (int first = 0; first < kVectors; first += kThreads) {
      const int vector = first + threadIdx.x;
      if (vector >= kVectors || first_token_ + vector / kVectorsPerToken >= end_row(region_, group_)) break;
      f32 total[kLanes];
      add_warps(total, vector);
      store<kLanes, kLanes>(in_block(inbox(rank(), vector % kOwnVectors), vector / kOwnVectors), total);
    }
    cluster_sync();
  }

  BRAZE_FN void fetch(Fetched& fetched, int first) const {
    BRAZE_LANES(kFetches) {
      const auto [row, vector] = place_of(op::min<int>(first + lane * kThreads + threadIdx.x, kOwnVectors - 1));
      fetched[lane] =
          region_.fetch(batch_, op::min(row, region_.rows() - 1), op::min(vector, region_.columns() / kLanes - 1));
    }
  }

  BRAZE_FN void finish(const Fetched& fetched, int first) const {
    BRAZE_LANES(kFetches) {
      const int own = first + lane * kThreads + threadIdx.x;
      const auto [row, vector] = place_of(own);
      if (own >= kOwnVectors || row >= end_row(region_, group_) || vector * kLanes >= region_.columns()) continue;
      f32 total[kLanes];
      if constexpr (kSplit > 1) {
        add_parts<kSplit>(total, [&](int sender) { return inbox(sender, own); });
      } else {
        add_warps(total, own);
      }
      region_.finish(batch_, row, vector, total, fetched[lane]);
    }
  }

  const Region& region_;
  char* shared_;
  i64 batch_;
  i64 first_channel_;
  i64 first_token_;
  Tile group_;
};

template <template <auto, class> class Loader, auto C, class Region>
BRAZE_FN void mma_gemm(const Region& region) {
  extern __shared__ __align__(128) char shared[];
  using Gemm = MmaGemm<C, Region, Loader<C, Region>>;
  if constexpr (constexpr MmaTiling T = C.tiling; T.groups > 0) {
    constexpr int kTableStart = T.table_start(C.weight_bytes());
    const GroupTiles<T.grid()> tiles(region, shared_address(shared) + kTableStart);
    // The grid is for the most tiles that the groups could have.
    if (const u32 index = blockIdx.x / T.split_k; index < tiles.count()) Gemm(region, shared, tiles[index]).run();
  } else {
    Gemm(region, shared).run();
  }
}

}  // namespace braze
