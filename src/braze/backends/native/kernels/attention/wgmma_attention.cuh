// Attention for Hopper, warp-specialised and persistent, after FlashAttention-3 (Shah et al., 2024).
//
// One producer warp chooses the block's tiles, and fills rings of Q, K and V through TMA. Each consumer warpgroup takes
// 64 of a tile's queries. The softmax hides behind the products twice over. A consumer computes the scores of one tile
// of keys together with the values' product of the tile before, and does the softmax while the latter runs. And
// consumers take turns to start their products, so that the tensor cores serve one while the others are in their
// softmax. Where two tiles of Q fit, that overlap goes on from one tile of queries into the next.
#pragma once

#include "braze/backends/native/kernels/attention/mma_products.cuh"
#include "braze/backends/native/kernels/attention/store_results.cuh"
#include "braze/backends/native/kernels/attention/tile_order.cuh"
#include "braze/backends/native/kernels/attention/widening_queue.cuh"
#include "braze/backends/native/kernels/common/pipeline.cuh"
#include "braze/backends/native/kernels/common/wgmma.cuh"

namespace braze {

// What the producer hands over with a stage of Q. The last has no steps.
struct alignas(16) AttentionTask {
  AttentionTile tile;
  int first_key;
  int steps;  // tiles of keys
};

// A ring, and one side's place in it.
template <int kStages, int kStageBytes>
struct Ring {
  u32 stages;
  Pipeline<kStages, 1> pipeline;
  typename Pipeline<kStages, 1>::Cursor cursor;

  BRAZE_FN u32 stage() const { return stages + cursor.stage * kStageBytes; }
  BRAZE_FN Mbarrier full() const { return pipeline.full(cursor.stage); }
  BRAZE_FN void wait_until_empty() const { pipeline.wait_until_empty(cursor); }
  BRAZE_FN void wait_until_full() const { pipeline.wait_until_full(cursor); }
  BRAZE_FN void release() {
    pipeline.release(cursor.stage);
    cursor.advance();
  }
};

template <WgmmaAttentionConfig C>
struct AttentionRings {
  static constexpr AttentionTiles T = C.tiles;
  static constexpr int kKeysStart = C.keys_start(), kValuesStart = C.values_start();
  static constexpr int kResultsStart = C.results_start(), kTasksStart = C.tasks_start();
  template <int kRing>
  static constexpr int kMbarriersStart = C.mbarriers_start(kRing);
  static_assert(sizeof(AttentionTask) == C.kTaskBytes);

  Ring<C.query_stages, T.query_bytes()> q;
  Ring<C.stages, T.key_bytes()> k;
  Ring<C.stages, T.value_bytes()> v;

  explicit BRAZE_FN AttentionRings(u32 smem)
      : q{smem, {smem + kMbarriersStart<0>}},
        k{smem + kKeysStart, {smem + kMbarriersStart<1>}},
        v{smem + kValuesStart, {smem + kMbarriersStart<2>}} {}

  // A consumer reads a task again for its results, by when the producer may have written three more.
  BRAZE_FN AttentionTask& task(u32 number) const {
    return in_smem<AttentionTask>(q.stages + kTasksStart)[number % C.kTasks];
  }
  BRAZE_FN ResultTile results(int warp) const { return {q.stages + kResultsStart + warp * ResultTile::kBytes}; }
};

template <WgmmaAttentionConfig C, class Region>
class AttentionProducer {
  static constexpr AttentionTiles T = C.tiles;
  using Queue = WideningQueue<C, typename Region::Operand>;
  // Whether it finds its first tile and pages while the launch before this one runs. A mask may be that one's result.
  static constexpr bool kPlansEarly = Region::kIsPaged && !Region::kHidesKeys;

 public:
  BRAZE_FN AttentionProducer(const Region& region, const TensorMap* maps, u32 smem)
      : region_(region), maps_(maps), rings_(smem), queue_(smem) {}

  BRAZE_FN void run() {
    if constexpr (!kPlansEarly) pdl_wait();
    FilledTiles<T, Region, C.takes_pairs> tiles(region_);
    u32 round = 0;
    AttentionTile tile;
    for (bool is_found = tiles.find(index_in(0, 0), tile); is_found; ++round) {
      load_tile(AttentionTile(tile), round,
                [&](u32 ticket) BRAZE_INLINE { is_found = tiles.find(index_in(round + 1, ticket), tile); });
    }
    if constexpr (C.is_fp8) queue_.push(0, {});
    rings_.q.wait_until_empty();
    if (me() != 0) return;
    rings_.task(round).steps = 0;
    rings_.q.full().arrive();
  }

 private:
  static BRAZE_FN u32 me() { return threadIdx.x % kWarpSize; }

  // Over pages, a block takes the next tile that is left. Otherwise blocks take one each in every round, in turn
  // forwards and backwards, which evens out costs that rise or fall, and needs no launch to clear a counter.
  static BRAZE_FN u32 index_in(u32 round, u32 ticket) {
    if (Region::kIsPaged && round > 0) return gridDim.x + shuffle(ticket, 0);
    if (C.takes_pairs) return 2 * (round / 2 * gridDim.x + blockIdx.x) + round % 2;
    return round * gridDim.x + (round % 2 == 0 ? blockIdx.x : gridDim.x - 1 - blockIdx.x);
  }
  BRAZE_FN u32 take_ticket() const {
    if constexpr (Region::kIsPaged) {
      if (me() == 0) return atomicAdd(region_.tickets(), 1);
    }
    return 0;
  }

  // Lane i has the page of box i of the keys from `first` on.
  static BRAZE_FN u32 pages_from(const Head<Region>& head, int first) {
    if constexpr (Region::kIsPaged) {
      return head.page_of(head.nearest_in_band(first + me() % (T.keys / C.box_keys) * C.box_keys));
    }
    return 0;
  }

  // TMA gives zeros for rows before a matrix's first and past its last, but a ragged sequence's map ends only with the
  // last sequence. So those tiles are counted from the sequence's end, and none reaches into the next, where a NaN may
  // be.
  static BRAZE_FN AttentionTask task_for(const Head<Region>& head, const AttentionTile& tile) {
    if (head.keys() == 0) return {tile, T.keys, 1};
    const KeyRange range = visible_keys<T>(head, tile.top);
    const u32 lead = Region::kIsRagged && !Region::kIsPaged ? u32(T.keys - 1) - u32(head.keys() - 1) % T.keys : 0;
    const int first = int((op::min(range.begin, head.keys() - 1) + lead) / T.keys * T.keys - lead);
    return {tile, first, op::max((range.end - first + T.keys - 1) / T.keys, 1)};
  }

  // In the order that the consumers need them. The first K can come while they still hold the last tile's Q. The search
  // for the next tile makes trips to memory, so it comes while the last V has no stage yet, and its ticket before that.
  template <class Find>
  BRAZE_FN void load_tile(const AttentionTile& tile, u32 number, const Find& find_next) {
    const Head<Region> head{region_, tile.batch, tile.sequence};
    const AttentionTask task = task_for(head, tile);
    u32 pages = pages_from(head, task.first_key);
    if (kPlansEarly && number == 0) pdl_wait();
    const u64 queries = region_.q(head.batch).data - region_.q_buffer();
    if (C.query_stages == 1 && number > 0 && me() == 0) {
      for_each_box<QueryTileOf<T>>(queries, head.start() + tile.top, 0,
                                   [&](u32, auto... at) BRAZE_INLINE { tma_prefetch(maps_[0], at...); });
    }
    load_keys<false>(rings_.k, head, task.first_key, pages, 0);

    rings_.q.wait_until_empty();
    if (me() == 0) {
      rings_.task(number) = task;
      load_matrix<QueryTileOf<T>>(rings_.q, maps_[0], queries, head.start() + tile.top, 0);
    }
    __syncwarp();
    rings_.q.cursor.advance();

    int key = task.first_key;
    u32 ticket = task.steps == 1 ? take_ticket() : 0;
    _Pragma("unroll 1") for (int left = task.steps - 1; left > 0; --left, key += T.keys) {
      const u32 next_pages = pages_from(head, key + T.keys);
      load_keys<false>(rings_.k, head, key + T.keys, next_pages, 0);
      if (left == 1) ticket = take_ticket();
      load_keys<true>(rings_.v, head, key, pages, tile.column);
      pages = next_pages;
    }
    if constexpr (Region::kIsRagged) find_next(ticket);
    load_keys<true>(rings_.v, head, key, pages, tile.column);
    if constexpr (!Region::kIsRagged) find_next(ticket);
  }

  // Calls take(its bytes into the tile, its coordinates...).
  template <class Tile, class Take>
  static BRAZE_FN void for_each_box(u64 offset, int row, int column, const Take& take) {
    const u64 steps = offset / C.kOffsetStep;
    BRAZE_LANES(Tile::kBytes / Tile::kPartBytes) {
      take(lane * Tile::kPartBytes, column + lane * kSwizzleWidth, row, int(steps % C.kLowOffsets),
           int(steps / C.kLowOffsets), 0);
    }
  }

  template <class Tile, class OfRing>
  static BRAZE_FN void load_matrix(const OfRing& ring, const TensorMap& map, u64 offset, int row, int column) {
    ring.full().arrive_expecting(Tile::kBytes);
    for_each_box<Tile>(offset, row, column, [&](u32 bytes, auto... at) BRAZE_INLINE {
      tma_load<1>(ring.stage() + bytes, map, ring.full(), at...);
    });
  }

  // A tile of K, or with kIsValue of V.
  template <bool kIsValue, class OfRing>
  BRAZE_FN void load_keys(OfRing& ring, const Head<Region>& head, int first, u32 pages, int column) {
    using Tile = SwizzledTile<T.keys, kIsValue ? T.columns : T.depth>;
    const TensorMap& map = maps_[kIsValue ? 2 : 1];
    if constexpr (Region::kIsPaged) {
      constexpr int kBoxes = T.keys / C.box_keys;
      static_assert(T.keys % C.box_keys == 0 && Region::kPageTokens % C.box_keys == 0 && kBoxes <= kWarpSize);
      ring.wait_until_empty();
      Mbarrier landed = ring.full();
      if constexpr (C.is_fp8) {
        landed = queue_.push(ring.stage(), ring.full());
      } else if (me() == 0) {
        landed.arrive_expecting(Tile::kBytes);
      }
      constexpr int kStart = C.is_fp8 ? Queue::kCodesStart : 0, kBoxWidth = C.is_fp8 ? kSwizzleRowBytes : kSwizzleWidth;
      BRAZE_UNROLL for (int i = 0; i < kBoxes; ++i) {
        const int matrix = head.template matrix_on<kIsValue>(shuffle(pages, i));
        const int row = C.box_keys == Region::kPageTokens ? 0 : u32(first + i * C.box_keys) % Region::kPageTokens;
        if (me() != 0) continue;
        BRAZE_LANES((Tile::kBytes - kStart) / Tile::kPartBytes) {
          tma_load<1>(kStart + Tile{ring.stage()}.at(i * C.box_keys, lane * kSwizzleWidth), map, landed,
                      column + lane * kBoxWidth, row, matrix);
        }
      }
    } else {
      const i64 offset = kIsValue ? head.v().data - region_.v_buffer() : head.k().data - region_.k_buffer();
      ring.wait_until_empty();
      if (me() == 0) load_matrix<Tile>(ring, map, offset, first, column);
    }
    __syncwarp();  // a lane that fell a lap behind would wait for ever
    ring.cursor.advance();
  }

  const Region& region_;
  const TensorMap* maps_;
  AttentionRings<C> rings_;
  Queue queue_;
};

template <WgmmaAttentionConfig C, class Region>
class AttentionConsumer {
  using Half = typename Region::Operand;
  static constexpr AttentionTiles T = C.tiles;
  static constexpr int kConsumers = C.consumers();
  using Scores = f32[T.keys / 8][4];

 public:
  BRAZE_FN AttentionConsumer(const Region& region, u32 smem, int warp) : region_(region), rings_(smem), warp_(warp) {}

  BRAZE_FN void run() {
    if (warp_ / 4 == kConsumers - 1) pass_turn();
    for (; has_task(number_); ++number_) {
      take_first_keys<false>();
      while (true) {
        take_other_keys();
        // With one stage, the next Q comes only now, and the last product and the results are what hide its trip.
        if (C.query_stages == 1 || !has_task(number_ + 1)) break;
        ++number_;
        take_first_keys<true>();
      }
      rings_.v.wait_until_full();
      start_mixing();
      const RowScales scales = softmax_.scales(head_of(number_), top_of(number_));
      end_mixing();
      store_results(number_, scales);
      if constexpr (C.query_stages > 1) break;
    }
    if (warp_ / 4 == 0) take_turn();  // so that no barrier is left half full
  }

 private:
  BRAZE_FN void take_turn() const {
    if constexpr (kConsumers > 1) named_barrier_sync<2 * kWarpgroupThreads>(1 + warp_ / 4);
  }
  BRAZE_FN void pass_turn() const {
    if constexpr (kConsumers > 1)
      named_barrier_arrive<2 * kWarpgroupThreads>(warp_ / 4 + 1 < kConsumers ? 2 + warp_ / 4 : 1);
  }

  // The shuffle tells the compiler that a warp agrees on it.
  BRAZE_FN int steps_of(u32 number) const { return shuffle(rings_.task(number).steps, 0); }
  BRAZE_FN int top_of(u32 number) const { return rings_.task(number).tile.top + warp_ * 16; }
  BRAZE_FN Head<Region> head_of(u32 number) const {
    const AttentionTile& tile = rings_.task(number).tile;
    return {region_, tile.batch, tile.sequence};
  }
  BRAZE_FN bool has_task(u32 number) const {
    rings_.q.wait_until_full();
    return steps_of(number) != 0;
  }

  // With kFollows, the task before ends meanwhile.
  template <bool kFollows>
  BRAZE_FN void take_first_keys() {
    Scores scores;
    RowScales scales;
    rings_.k.wait_until_full();
    if constexpr (kFollows) {
      start_both(scores);
      scales = softmax_.scales(head_of(number_ - 1), top_of(number_ - 1));
    } else {
      start_scores(scores);
    }
    softmax_ = {};
    const Head<Region> head = head_of(number_);
    const TileScores<Region> scoring(head, top_of(number_));
    const int key = rings_.task(number_).first_key, steps = steps_of(number_);
    f32 decay[2];
    wgmma_wait<kFollows ? 1 : 0>();
    weigh(scores, scoring, key, steps == 1, decay);
    if constexpr (kFollows) end_mixing();
    round(scores);
    if constexpr (kFollows) store_results(number_ - 1, scales);
    BRAZE_UNROLL for (int tile = 0; tile < T.columns / 8; ++tile) BRAZE_LANES(4) mixed_[tile][lane] = 0;
  }

  BRAZE_FN void take_other_keys() {
    const Head<Region> head = head_of(number_);
    const TileScores<Region> scoring(head, top_of(number_));
    int key = rings_.task(number_).first_key + T.keys;
    _Pragma("unroll 1") for (int left = steps_of(number_) - 1; left > 0; --left, key += T.keys) {
      Scores scores;
      f32 decay[2];
      start_both(scores);
      wgmma_wait<1>();
      weigh(scores, scoring, key, left == 1, decay);
      end_mixing();
      round(scores);
      softmax_.rescale(mixed_, decay);
    }
  }

  // The scores of this tile of keys, and the values' product of the one before.
  BRAZE_FN void start_both(Scores& scores) {
    take_turn();
    start_scores(scores);
    rings_.v.wait_until_full();
    start_mixing();
    pass_turn();
  }

  BRAZE_FN void start_scores(Scores& scores) const {
    const u64 queries = smem_descriptor(rings_.q.stage() + warp_ / 4 * 64 * kSwizzleRowBytes);
    const u64 keys = smem_descriptor(rings_.k.stage());
    wgmma_fence();
    BRAZE_UNROLL for (int d = 0; d < T.depth / 16; ++d) {
      wgmma<Half>(scores, advanced(queries, QueryTileOf<T>{0}.at(0, d * 16)),
                  advanced(keys, KeyTileOf<T>{0}.at(0, d * 16)), d > 0);
    }
    wgmma_commit();
  }

  // It ends with the task's next K in place, if there is one.
  BRAZE_FN void weigh(Scores& scores, const TileScores<Region>& scoring, int key, bool is_last, f32 (&decay)[2]) {
    pin(scores);
    rings_.k.release();
    if (is_last) rings_.q.release();
    scoring.apply(scores, key);
    softmax_.weigh(scores, decay);
    // The assembler moves a wait for wgmma up as far as the last branch. This one keeps it behind the softmax.
    pin(scores);
    if (!is_last) rings_.k.wait_until_full();
  }

  BRAZE_FN void round(const Scores& scores) {
    BRAZE_UNROLL for (int step = 0; step < T.keys / 16; ++step) as_operand<Half>(weights_[step], scores, step);
  }

  BRAZE_FN void start_mixing() {
    const u64 values = smem_descriptor(rings_.v.stage(), ValueTileOf<T>::kPartBytes);
    pin(mixed_);
    pin(weights_);
    wgmma_fence();
    BRAZE_UNROLL for (int step = 0; step < T.keys / 16; ++step) {
      wgmma<Half, true>(mixed_, weights_[step], advanced(values, step * 16 * kSwizzleRowBytes), true);
    }
    wgmma_commit();
  }

  BRAZE_FN void end_mixing() {
    wgmma_wait<0>();
    pin(mixed_);
    pin(weights_);
    rings_.v.release();
  }

  BRAZE_FN void store_results(u32 number, const RowScales& scales) const {
    const int column = T.column_parts > 1 ? rings_.task(number).tile.column : 0;
    if constexpr (C.stages_results) {
      store_through(rings_.results(warp_), head_of(number), mixed_, scales, top_of(number), column);
    } else {
      finish_from_registers(head_of(number), mixed_, scales, top_of(number), column);
    }
  }

  const Region& region_;
  AttentionRings<C> rings_;
  int warp_;
  u32 number_ = 0;  // of the task
  OnlineSoftmax<Region> softmax_;
  u32 weights_[T.keys / 16][4];
  f32 mixed_[T.columns / 8][4];
};

template <WgmmaAttentionConfig C, class Region>
BRAZE_FN void skeleton(const Region& region, const TensorMap* maps) {
  constexpr int kConsumerWarps = 4 * C.consumers(), kWarps = C.warps();
  using Queue = WideningQueue<C, typename Region::Operand>;
  constexpr int kFillers = C.is_fp8 ? Queue::kWarps : 1;
  extern __shared__ __align__(16) char shared[];
  // The shuffles tell the compiler that a warp agrees on these.
  const u32 smem = shuffle(align_for_swizzle(shared_address(shared)), 0);
  const int warp = shuffle(int(threadIdx.x / kWarpSize), 0);
  if (threadIdx.x % kWarpSize == 0) {
    if (warp == kConsumerWarps) BRAZE_LANES(3) maps[lane].prefetch();
    const AttentionRings<C> rings(smem);
    rings.q.pipeline.template initialize<kWarps>(kWarps - 1 - warp, 1, kConsumerWarps);
    rings.k.pipeline.template initialize<kWarps>(warp, kFillers, kConsumerWarps);
    rings.v.pipeline.template initialize<kWarps>(warp, kFillers, kConsumerWarps);
    if (C.is_fp8 && warp == kConsumerWarps + 1) Queue(smem).initialize();
    Mbarrier::publish();
  }
  __syncthreads();
  if (warp != kConsumerWarps) pdl_wait();

  if (warp >= kConsumerWarps) {
    if constexpr (kConsumerWarps > 4) release_registers<C.producer_registers()>();
    if (warp == kConsumerWarps) {
      AttentionProducer<C, Region>(region, maps, smem).run();
    } else if constexpr (C.is_fp8) {
      Queue(smem).widen_all(warp - kConsumerWarps - 1);
    }
  } else {
    if constexpr (kConsumerWarps > 4) claim_registers<C.consumer_registers()>();
    AttentionConsumer<C, Region>(region, smem, warp).run();
  }
}

}  // namespace braze
