// The GEMM for Hopper, warp-specialised and, unless K is split, persistent. Producer threads fill a ring of stages
// through TMA. Consumer warpgroups multiply them and run the epilogue.
//
// This file has who does what and when, and all the synchronisation. All that depends on the weights' format is a
// loader's: what a stage holds, the copies that fill it, and the wgmmas that empty it.
#pragma once

#include "braze/backends/native/kernels/common/pipeline.cuh"
#include "braze/backends/native/kernels/common/wgmma.cuh"
#include "braze/backends/native/kernels/gemm/epilogue.cuh"
#include "braze/backends/native/kernels/gemm/split_k.cuh"
#include "braze/backends/native/kernels/gemm/stream_k.cuh"

namespace braze {

template <WgmmaTiling T>
using PipelineOf = Pipeline<T.stages, T.multicast>;

template <WgmmaTiling T>
using SumsOf = f32[T.bands][T.n / 8][4];

// A stage, as a producer sees it.
struct EmptyStage {
  Tile tile;
  u32 step;  // along K
  u32 index;
  u32 parity;  // of the lap
  Mbarrier full;
};

// A producer's walk over its block's tiles and steps. Together, all arrive at `full` kArrivals times a stage.
template <WgmmaTiling T, class Scheduler>
struct Producer {
  int index;
  const PipelineOf<T>& pipeline;
  const Scheduler& tiles;
  Pieces<T, Scheduler> pieces;

  // Calls load(stage) as each comes free. It never waits for the launch before this one.
  template <class Load>
  BRAZE_FN void fill(const Load& load) const {
    typename PipelineOf<T>::Cursor cursor;
    for (Piece piece = pieces.first(); piece.tile < tiles.count(); piece = pieces.after(piece)) {
      const Tile tile = tiles[piece.tile];
      const StepRange steps = piece.steps;
      _Pragma("unroll 1") for (u32 step = steps.first; step < steps.first + steps.count; ++step, cursor.advance()) {
        pipeline.wait_until_empty(cursor);
        load(stage(tile, step, cursor));
      }
    }
  }

  // For a producer of both operands. If the first is a weight, its first lap starts while the launch before ends.
  template <class LoadFirst, class LoadSecond>
  BRAZE_FN void fill(bool first_is_weight, const LoadFirst& load_first, const LoadSecond& load_second) const {
    static_assert(!T.streams);
    const StepRange steps = pieces.whole;
    u32 early = first_is_weight ? op::min<u32>(T.stages, steps.count) : 0;
    const Tile first = tiles[tiles.first()];
    for (u32 step = 0; step < early; ++step) load_first(stage(first, steps.first + step, {step}));
    pdl_wait();
    typename PipelineOf<T>::Cursor cursor;
    for (u32 at = tiles.first(); at < tiles.count(); at += tiles.stride(), early = 0) {
      const Tile tile = tiles[at];
      for (u32 step = 0; step < steps.count; ++step, cursor.advance()) {
        if (step >= early) {
          pipeline.wait_until_empty(cursor);
          load_first(stage(tile, steps.first + step, cursor));
        }
        load_second(stage(tile, steps.first + step, cursor));
      }
    }
  }

 private:
  BRAZE_FN EmptyStage stage(Tile tile, u32 step, typename PipelineOf<T>::Cursor at) const {
    return {tile, step, at.stage, at.parity, pipeline.full(at.stage)};
  }
};

// A stage, as a consumer sees it. A loader waits for it, and then either releases it or, while its products still run,
// the one before it.
template <WgmmaTiling T, bool kLanesReadIt, int kTileWidth = T.n>
struct FullStage {
  static constexpr int kWidth = kTileWidth;

  const PipelineOf<T>& pipeline;
  typename PipelineOf<T>::Cursor cursor;
  u32 previous;
  bool is_first;  // of this team's, in this tile

  BRAZE_FN u32 index() const { return cursor.stage; }
  BRAZE_FN void wait() const { pipeline.wait_until_full(cursor); }
  BRAZE_FN void release() const { release(cursor.stage); }
  BRAZE_FN void release_previous() const {
    if (!is_first) release(previous);
  }

 private:
  BRAZE_FN void release(u32 stage) const {
    if constexpr (kLanesReadIt) __syncwarp();
    pipeline.release(stage);
  }
};

// What the GEMM needs of a weight format, whose config is C.
template <class Loader, auto C>
concept WgmmaLoader = requires(const Loader loader,
                               Producer<C.tiling, TileScheduler<C.grid(), DenseTiles<C.grid()>>> producer,
                               SumsOf<C.tiling>& sums, FullStage<C.tiling, Loader::kLanesReadStages> stage, int warp) {
  typename Loader::Layout;             // of the sums, from epilogue.cuh
  int{Loader::kProducers};             // how many threads fill a stage, each in a warp of its own
  int{Loader::kConverters};            // and how many whole warps after those, which rework what has landed
  int{Loader::kArrivals};              // theirs, at a stage's mbarrier
  int{Loader::kUnroll};                // of the main loop
  bool{Loader::kLanesReadStages};      // where otherwise only wgmma does
  bool{Loader::kReleasesLate};         // multiply() ends with products under way, and releases the previous stage
  bool{Loader::kReadsPastK};           // and finds zeros there
  loader.prepare();                    // by one thread, before any other use
  loader.produce(producer);            // through producer.fill()
  loader.clear(sums);                  // before a tile
  loader.multiply(sums, stage, warp);  // `warp` counts through those on the tile
};

template <template <auto, class> class LoaderOf, auto C, class Region>
requires WgmmaLoader<LoaderOf<C, Region>, C>
class WgmmaGemm {
  static constexpr WgmmaTiling T = C.tiling;
  static constexpr TileGrid G = C.grid();
  using Loader = LoaderOf<C, Region>;
  using Layout = typename Loader::Layout;
  using Scheduler = TileScheduler<G, decltype(tiles_of<G>(Region(), 0))>;
  using Cursor = typename PipelineOf<T>::Cursor;
  using Sums = SumsOf<T>;
  static constexpr int kDepth = C.depth(), kWarpItems = T.warp_items();
  static constexpr int kTileWarps = 4 * T.sharers(), kConsumerWarps = 4 * T.warpgroups();
  static constexpr int kWarps = kConsumerWarps + T.producer_warps;
  static constexpr bool kSplitsK = T.parts() > 1;
  static constexpr int kInboxStart = T.inbox_start(C.stage_bytes());
  static constexpr int kMbarriersStart = T.mbarriers_start(C.stage_bytes());
  static constexpr int kInboxMbarrierStart = T.inbox_mbarrier_start(C.stage_bytes());
  static constexpr int kTableStart = T.table_start(C.stage_bytes());
  static_assert(T.groups == Region::kGroups && (T.groups == 0 || T.widths == 1));
  static_assert(T.stages % T.teams == 0 && Loader::kProducers + Loader::kConverters <= T.producer_warps);
  static_assert(!T.streams || (!kSplitsK && !T.ping_pong && T.multicast == 1 && T.groups == 0));
  static_assert(!T.ping_pong || (T.consumers == 2 && !kSplitsK));
  static_assert(T.consumer_registers == 0 || T.producer_warps == 4, "setmaxnreg is for whole warpgroups");

 public:
  BRAZE_FN WgmmaGemm(const Region& region, const TensorMap* maps, u32 smem)
      : region_(region),
        // Without the shuffle, each step would work the address out again.
        ring_(shuffle(align_for_swizzle(smem), 0)),
        width_(best_width(region)),
        loader_(region, maps + width_ * C.kMaps, ring_),
        pipeline_{ring_ + kMbarriersStart},
        tiles_{tiles_of<G>(region, ring_ + kTableStart, T.widths > 1 ? T.n - kWidthStep * width_ : G.rows)},
        pieces_{steps_of(region), deal(region, tiles_).share} {}

  BRAZE_FN void run() const {
    // Such a grid is for the most tiles, or parts, that there could be.
    if ((T.groups > 0 || T.streams) && pieces_.first().tile >= tiles_.count()) return;
    // The shuffle tells the compiler that a warp agrees on it.
    const int warp = shuffle(int(threadIdx.x / kWarpSize), 0);
    if (threadIdx.x % kWarpSize == 0) {
      if (warp == kWarps - 1) loader_.prepare();
      if constexpr (kSplitsK) {
        if (warp == kWarps - 2) split_k(0).initialize();
      }
      pipeline_.template initialize<kWarps>(warp, Loader::kArrivals, kTileWarps);
      Mbarrier::publish();
    }
    T.multicast > 1 ? cluster_sync() : __syncthreads();

    if (warp >= kConsumerWarps) {
      if constexpr (kSplitsK) SplitK<T>::begin(false);
      if constexpr (T.consumer_registers > 0) release_registers<T.producer_registers>();
      const int index = warp - kConsumerWarps;
      const bool converts = Loader::kConverters > 0 && index >= Loader::kProducers;
      if ((converts || threadIdx.x % kWarpSize == 0) && index < Loader::kProducers + Loader::kConverters) {
        loader_.produce(Producer<T, Scheduler>{index, pipeline_, tiles_, pieces_});
      }
      __syncwarp();
      if constexpr (kSplitsK) SplitK<T>::stand_by();
    } else {
      if constexpr (kSplitsK) SplitK<T>::begin(true);
      if constexpr (T.consumer_registers > 0) claim_registers<T.consumer_registers>();
      consume(warp / kTileWarps, warp % kTileWarps);
    }
    // No block may leave while another can still arrive at its mbarriers.
    if constexpr (T.multicast > 1) cluster_sync();
  }

 private:
  static BRAZE_FN StepRange steps_of(const Region& region) {
    const u32 steps = ceil_div(region.depth(), kDepth);
    return Loader::kReadsPastK ? Scheduler::equal_share(steps) : Scheduler::exact_share(steps);
  }
  static BRAZE_FN Dealing deal(const Region& region, const Scheduler& tiles) {
    // Not T, since to nvcc a static member has no address on the device.
    return C.tiling.deal(tiles.count(), tiles.stride(), ceil_div(region.depth(), kDepth), kDepth);
  }

  // The number of the one that leaves the busiest block the least work. Each has tensor maps of its own, and a lane to
  // work out its cost.
  static BRAZE_FN int best_width(const Region& region) {
    if constexpr (T.widths == 1) {
      return 0;
    } else {
      const int mine = op::min<int>(threadIdx.x % kWarpSize, T.widths - 1), width = T.n - kWidthStep * mine;
      const Scheduler tiles{tiles_of<G>(region, 0, width)};
      const bool is_too_many = kSplitsK && tiles.count() > tiles.stride();  // such a cluster takes only one
      const u32 cost = is_too_many ? ~0U : __float_as_uint(deal(region, tiles).steps * T.tile_cost(width));
      static_assert(T.widths <= 8);
      return __reduce_min_sync(kWholeWarp, cost / 8 * 8 + mine) % 8;
    }
  }

  BRAZE_FN SplitK<T> split_k(int team) const {
    return {ring_ + kInboxStart, {ring_ + kInboxMbarrierStart}, int(Scheduler::part()), team};
  }

  // `group` is this warp's team or, in ping-pong, its turn.
  BRAZE_FN void consume(int group, int warp) const {
    constexpr int kTurns = T.ping_pong ? 2 : 1;
    const int turn = T.ping_pong ? group : 0, team = T.teams > 1 ? group : 0;
    Cursor cursor{u32(team)};
    if constexpr (T.ping_pong) cursor.skip(turn * pieces_.whole.count);
    pdl_wait();
    for (Piece own = pieces_.first(turn); own.tile < tiles_.count(); own = pieces_.after(own, kTurns)) {
      const u32 at = own.tile;
      const Tile tile = tiles_[at];
      // By value, or this object would escape into the epilogue, and its constants be known too late to unroll by.
      const auto place_of = [&region = region_, tile, warp](int piece, int vector)
                                BRAZE_INLINE { return Layout::place(region, tile, warp, piece, vector); };
      Epilogue<Layout, kWarpItems / Layout::kPieceItems, Region, decltype(place_of)> epilogue(region_, tile, place_of);
      if constexpr (Layout::kFetchesEarly) epilogue.start();

      // Without the turn, a consumer could mistake an earlier lap of a stage for the one that it waits for.
      if (T.ping_pong && at != tiles_.first()) named_barrier_sync<2 * kWarpgroupThreads>(1 + turn);
      Sums sums;
      multiply(sums, own.steps.count, cursor, team, warp, [&]() BRAZE_INLINE {
        if (T.ping_pong && at + tiles_.stride() < tiles_.count()) named_barrier_arrive<2 * kWarpgroupThreads>(2 - turn);
      });

      if constexpr (T.streams) {
        const auto of_block = [&](u32 block) BRAZE_INLINE {
          return StreamedSums<T>(region_.streamed_sums(), block, warp, tile.rows);
        };
        if (own.steps.first > 0) {
          of_block(blockIdx.x).leave(sums);
          continue;
        }
        const u32 others = pieces_.other_parts(own);
        _Pragma("unroll 1") for (u32 part = 1; part <= others; ++part) of_block(blockIdx.x - part).add_to(sums);
      }
      if constexpr (kSplitsK) {
        split_k(team).send(sums, warp);
        if constexpr (!T.splits_by_warp) {
          return finish_share(tile, split_k(team), warp);
        } else if (!split_k(team).collect(sums, warp)) {
          return;
        }
      }
      if constexpr (!Layout::kFetchesEarly) epilogue.start();
      epilogue.finish([&](int item, f32(&total)[4]) BRAZE_INLINE {
        BRAZE_LANES(4) total[lane] = sums[item / (T.n / 8)][item % (T.n / 8)][lane];
      });
      if constexpr (kSplitsK) return;  // such a grid has a cluster for each tile
      if constexpr (T.ping_pong) cursor.skip(pieces_.whole.count);
    }
  }

  // The main loop, of which each width has its own. `issued` is called once the last product is under way.
  template <int kWidth = 0, class Callback>
  BRAZE_FN void multiply(Sums& sums, u32 steps, Cursor& cursor, int team, int warp, const Callback& issued) const {
    if constexpr (kWidth + 1 < T.widths) {
      if (width_ > kWidth) return multiply<kWidth + 1>(sums, steps, cursor, team, warp, issued);
    }
    using Stage = FullStage<T, Loader::kLanesReadStages, T.width(kWidth)>;
    u32 previous = 0;
    loader_.clear(sums);
    const auto take = [&](bool is_first) BRAZE_INLINE {
      const Stage stage{pipeline_, cursor, previous, is_first};
      previous = cursor.stage;
      BRAZE_LANES(T.teams) cursor.advance();
      // Or the advance sinks behind the last product, where nothing hides it.
      asm volatile("" : "+r"(cursor.stage), "+r"(cursor.parity));
      loader_.multiply(sums, stage, warp);
    };
    if constexpr (T.widths == 1) {
#pragma unroll(Loader::kUnroll)
      for (u32 step = team; step < steps; step += T.teams) take(step < T.teams);
    } else if (!kSplitsK || team < steps) {
      // The first stands apart. Otherwise the assembler keeps each loop's fragments in registers of their own.
      take(true);
#pragma unroll(Loader::kUnroll)
      for (u32 step = team + T.teams; step < steps; step += T.teams) take(false);
    }
    issued();
    wgmma_wait<0>();
    // With K split, no producer is waiting for the last stage.
    if constexpr (Loader::kReleasesLate && !kSplitsK) Stage{pipeline_, cursor, previous, false}.release_previous();
    BRAZE_LANES(T.bands) pin(sums[lane]);
  }

  // This warp's part of what its team owns, when K is split by item.
  template <class Parts>
  BRAZE_FN void finish_share(Tile tile, const Parts& parts, int warp) const {
    static_assert(Layout::kPieceItems == 1 && !Layout::kFetchesEarly);
    const auto place_of = [&region = region_, tile, parts, warp](int index, int vector) BRAZE_INLINE {
      const VectorPlace place = Layout::place(region, tile, 0, parts.item(warp, index), vector);
      return parts.has_item(warp, index) ? place : VectorPlace{int(region.rows()), 0};
    };
    Epilogue<Layout, Parts::kOwnItems, Region, decltype(place_of)> epilogue(region_, tile, place_of);
    epilogue.start();
    epilogue.finish([&](int index, f32(&total)[4]) BRAZE_INLINE { parts.collect(total, warp, index); });
  }

  const Region& region_;
  u32 ring_;
  int width_;
  Loader loader_;
  PipelineOf<T> pipeline_;
  Scheduler tiles_;
  Pieces<T, Scheduler> pieces_;
};

template <template <auto, class> class Loader, auto C, class Region>
BRAZE_FN void wgmma_gemm(const Region& region, const TensorMap* maps) {
  extern __shared__ __align__(16) char shared[];
  WgmmaGemm<Loader, C, Region>(region, maps, shared_address(shared)).run();
}

}  // namespace braze
