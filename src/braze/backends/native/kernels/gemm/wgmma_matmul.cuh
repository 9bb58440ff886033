// Matmul on Hopper, persistent and warp-specialised. One thread feeds a ring of shared-memory stages through the copy
// engine. kConsumers warpgroups multiply and run the epilogue: either together on one tile, or, with kTakesTurns, each
// on its own tile, so that one's epilogue hides behind the other's products. The blocks of a cluster take neighbouring
// rows, and each loads a part of the weights for all. Or, with kSplit, they share the K of one tile, and each warp
// sends its sums to the block that finishes those rows.
//
// The epilogue needs no shared memory. Its map presents the right operand's rows shuffled within each 4 x kLanes, such
// that the accumulators of one thread are kLanes neighbouring columns, which it loads and stores as one vector.
#pragma once

#include "braze/backends/native/kernels/common/tma.cuh"
#include "braze/backends/native/kernels/common/wgmma.cuh"

namespace braze {

template <class Schedule, class Region>
class WgmmaMatmul {
  using Half = typename Region::Operand;
  using Cursor = RingCursor<Schedule::kStages>;
  static constexpr int kConsumers = Schedule::kConsumers, kBands = Schedule::kBands, kCluster = Schedule::kCluster;
  static constexpr int kStages = Schedule::kStages, kLanes = Region::kLanes;
  static constexpr int kSharers = Schedule::kTakesTurns ? 1 : kConsumers;  // consumers on one tile
  static constexpr int kRows = kSharers * kBands * 64, kColumns = Schedule::kColumns;
  static constexpr int kLeftBytes = kRows * kSwizzleRowBytes, kRightBytes = kColumns * kSwizzleRowBytes;
  static constexpr int kStageBytes = kLeftBytes + kRightBytes;
  static_assert(!Schedule::kTakesTurns || kConsumers == 2);
  static constexpr int kSplit = Schedule::kSplit;
  static constexpr int kInboxBytes = kSplit > 1 ? kRows* kColumns * sizeof(f32) : 0;
  static_assert(kSplit == 1 ||
                (kCluster == 1 && kBands == 1 && !Schedule::kTakesTurns && 4 * kConsumers % kSplit == 0));
  static_assert(kSwizzleAlignment + kInboxBytes + kStages * (kStageBytes + 2 * Mbarrier::kBytes) <=
                Schedule::kSharedBytes);
  using Sums = f32[kBands][kColumns / 8][4];

  struct Tile {
    int batch, top, left;
  };

 public:
  BRAZE_FN WgmmaMatmul(const Region& region, const TensorMap* maps, u32 shared)
      : region_(region),
        maps_(maps),
        stages_(align_for_swizzle(shared)),
        rank_(kCluster > 1 ? rank_in_cluster() : 0),
        steps_(ceil_div(region.depth(), kSwizzleWidth * kSplit)),
        row_tiles_(ceil_div(region.rows(), kRows * kCluster)),
        column_tiles_(ceil_div(region.columns(), kColumns)),
        tiles_(region.batches() * row_tiles_ * column_tiles_) {}

  BRAZE_FN void run() const {
    if (threadIdx.x == 0) {
      maps_[0].prefetch();
      maps_[1].prefetch();
      if (region_.rows() % kRows != 0) maps_[2].prefetch();
      BRAZE_UNROLL for (int stage = 0; stage < kStages; ++stage) {
        filled(stage).initialize(1);
        emptied(stage).initialize(4 * kSharers * kCluster);
      }
      Mbarrier::publish();
    }
    kCluster > 1 ? cluster_sync() : __syncthreads();
    if constexpr (kSplit > 1) cluster_arrive();

    // The shuffle tells the compiler that a warp agrees on it.
    const int group = shuffle(int(threadIdx.x / kWarpgroupThreads), 0);
    if (group == kConsumers) {
      if constexpr (kMovesRegisters) asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kProducerRegisters));
      if (threadIdx.x % kWarpgroupThreads == 0) produce();
      __syncwarp();
      if constexpr (kSplit > 1) {
        cluster_wait();
        cluster_sync();
      }
    } else {
      if constexpr (kMovesRegisters) asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kConsumerRegisters));
      consume(group);
    }
    // No block may leave while another can still arrive at its barriers.
    if constexpr (kCluster > 1) cluster_sync();
  }

 private:
  static constexpr int kAccumulators = kBands * kColumns / 2;
  static constexpr bool kMovesRegisters = kConsumers > 1 && kAccumulators >= 96;
  static constexpr int kProducerRegisters = kConsumers == 2 ? 40 : 32;
  static constexpr int kConsumerRegisters = kConsumers == 2 ? 232 : 160;

  BRAZE_FN u32 left_tile(u32 stage) const { return stages_ + stage * kStageBytes; }
  BRAZE_FN u32 right_tile(u32 stage) const { return left_tile(stage) + kLeftBytes; }
  BRAZE_FN u32 inbox() const { return left_tile(kStages); }
  BRAZE_FN Mbarrier filled(u32 stage) const { return {inbox() + kInboxBytes + stage * Mbarrier::kBytes}; }
  BRAZE_FN Mbarrier emptied(u32 stage) const { return filled(kStages + stage); }
  static BRAZE_FN u32 first_tile() { return blockIdx.x / (kCluster * kSplit); }
  static BRAZE_FN u32 tile_stride() { return gridDim.x / (kCluster * kSplit); }
  static BRAZE_FN u32 part() { return blockIdx.x % kSplit; }
  BRAZE_FN int k_at(u32 step) const { return (part() * steps_ + step) * kSwizzleWidth; }

  // Down a band of rows, then across, so that the tiles under way at once share what they read from L2.
  BRAZE_FN Tile tile_at(u32 index) const {
    constexpr u32 kBandTiles = 16 / kCluster;
    const u32 in_batch = index % (row_tiles_ * column_tiles_);
    const u32 band_top = in_batch / (kBandTiles * column_tiles_) * kBandTiles;
    const u32 height = op::min(kBandTiles, row_tiles_ - band_top);
    const u32 in_band = in_batch - band_top * column_tiles_;
    return {int(index / (row_tiles_ * column_tiles_)), int(((band_top + in_band % height) * kCluster + rank_) * kRows),
            int(in_band / height * kColumns)};
  }

  // Rows past the end aren't loaded. What lies there instead reaches only their own sums.
  BRAZE_FN int rows_of(Tile tile) const { return op::min<int>(op::max<int>(region_.rows() - tile.top, 0), kRows); }

  BRAZE_FN void load_left(Tile tile, u32 step, u32 stage) const {
    if (kCluster > 1 && rows_of(tile) == 0) return;
    tma_load<1>(left_tile(stage), maps_[rows_of(tile) < kRows ? 2 : 0], filled(stage), k_at(step), tile.top,
                Schedule::kLeftIsBatched ? tile.batch : 0);
  }

  BRAZE_FN void load_right(Tile tile, u32 step, u32 stage) const {
    const u32 to = right_tile(stage) + rank_ * (kRightBytes / kCluster);
    const int column = tile.left + rank_ * (kColumns / kCluster);
    filled(stage).arrive_expecting(kRightBytes + rows_of(tile) * kSwizzleRowBytes);
    if constexpr (kLanes > 2) {
      tma_load<kCluster>(to, maps_[1], filled(stage), k_at(step), 0, 0, 0, column / (4 * kLanes));
    } else {
      tma_load<kCluster>(to, maps_[1], filled(stage), k_at(step), column, Schedule::kRightIsBatched ? tile.batch : 0);
    }
  }

  BRAZE_FN void produce() const {
    // Weights don't depend on the launch before this one, so their first lap starts while that ends.
    u32 early = Schedule::kRightIsWeight ? op::min<u32>(kStages, steps_) : 0;
    for (u32 step = 0; step < early; ++step) load_right(tile_at(first_tile()), step, step);
    pdl_wait();
    Cursor cursor;
    for (u32 index = first_tile(); index < tiles_; index += tile_stride(), early = 0) {
      const Tile tile = tile_at(index);
      for (u32 step = 0; step < steps_; ++step, cursor.advance()) {
        if (step >= early) {
          emptied(cursor.stage).wait(cursor.parity ^ 1);
          load_right(tile, step, cursor.stage);
        }
        load_left(tile, step, cursor.stage);
      }
    }
  }

  BRAZE_FN void release(u32 stage) const {
    const u32 me = threadIdx.x % kWarpSize;
    if (me < kCluster) kCluster > 1 ? emptied(stage).arrive_in_block(me) : emptied(stage).arrive();
  }

  // `issued` is called once the last product is under way.
  template <class Callback>
  BRAZE_FN void multiply(Sums& sums, Cursor& cursor, int first_row, const Callback& issued) const {
    u32 previous = 0;
    for (u32 step = 0; step < steps_; ++step, previous = cursor.stage, cursor.advance()) {
      const u64 a = smem_descriptor(left_tile(cursor.stage) + first_row * kSwizzleRowBytes);
      const u64 b = smem_descriptor(right_tile(cursor.stage));
      filled(cursor.stage).wait(cursor.parity);
      wgmma_fence();
      BRAZE_UNROLL for (int k = 0; k < kSwizzleWidth / 16; ++k) {
        BRAZE_UNROLL for (int band = 0; band < kBands; ++band) {
          wgmma<Half>(sums[band], advanced(a, band * 64 * kSwizzleRowBytes + k * 32), advanced(b, k * 32),
                      step > 0 || k > 0);
        }
      }
      wgmma_commit();
      wgmma_wait<1>();
      if (step > 0) release(previous);
    }
    issued();
    wgmma_wait<0>();
    release(previous);
    BRAZE_UNROLL for (int band = 0; band < kBands; ++band) pin(sums[band]);
  }

  // Whether this warp is the one that ends with the whole sums. They are added in the order of K.
  BRAZE_FN bool add_parts(f32 (&sums)[kColumns / 8][4]) const {
    const u32 warp = threadIdx.x / kWarpSize;
    const auto slot = [&](u32 sender, int tile) {
      return inbox() +
             (((warp / kSplit * kSplit + sender) * (kColumns / 8) + tile) * kWarpSize + threadIdx.x % kWarpSize) * 16;
    };
    cluster_wait();
    BRAZE_UNROLL for (int tile = 0; tile < kColumns / 8; ++tile)
        store_in_block(slot(part(), tile), warp % kSplit, sums[tile]);
    cluster_sync();
    if (warp % kSplit != part()) return false;
    BRAZE_UNROLL for (int tile = 0; tile < kColumns / 8; ++tile) {
      BRAZE_UNROLL for (int sender = 0; sender < kSplit; ++sender) {
        f32 theirs[4];
        load<4, 4>(theirs, static_cast<const f32*>(__cvta_shared_to_generic(slot(sender, tile))));
        BRAZE_LANES(4) sums[tile][lane] = sender == 0 ? theirs[lane] : sums[tile][lane] + theirs[lane];
      }
    }
    return true;
  }

  // A thread's results are items of two vectors, eight rows apart. Their operands are fetched some items ahead: the
  // first ones before the products start.
  struct Epilogue {
    using Fetched = typename Region::Fetched;
    static constexpr int kItemsPerBand = kColumns / (4 * kLanes), kItems = kBands * kItemsPerBand;
    static constexpr int kSpareRegisters = (kConsumers == 3 ? 112 : 200) - kAccumulators;
    static constexpr int kFitting = kSpareRegisters * 2 / int(sizeof(Fetched));
    static constexpr int kAhead = kFitting < 1 ? 1 : kFitting < kItems ? kFitting : kItems;

    const Region& region;
    int batch, top, first_vector;
    Fetched fetched[kAhead][2];

    BRAZE_FN int row(int item, int half) const { return top + item / kItemsPerBand * 64 + half * 8; }
    BRAZE_FN int vector(int item) const { return first_vector + item % kItemsPerBand * 4; }
    BRAZE_FN int rows() const { return region.rows(); }
    BRAZE_FN int vectors() const { return region.columns() / kLanes; }

    BRAZE_FN void fetch(int item) {
      BRAZE_LANES(2) {
        fetched[item % kAhead][lane] =
            region.fetch(batch, op::min(row(item, lane), rows() - 1), op::min(vector(item), vectors() - 1));
      }
    }

    BRAZE_FN void start() { BRAZE_UNROLL for (int item = 0; item < kAhead; ++item) fetch(item); }

    BRAZE_FN void finish(const Sums& sums) {
      BRAZE_UNROLL for (int item = 0; item < kItems; ++item) {
        BRAZE_UNROLL for (int half = 0; half < 2; ++half) {
          f32 values[kLanes];
          BRAZE_LANES(kLanes) {
            values[lane] =
                sums[item / kItemsPerBand][item % kItemsPerBand * (kLanes / 2) + lane / 2][2 * half + lane % 2];
          }
          if (row(item, half) < rows() && vector(item) < vectors()) {
            region.finish(batch, row(item, half), vector(item), values, fetched[item % kAhead][half]);
          }
        }
        if (item + kAhead < kItems) fetch(item + kAhead);
      }
    }
  };

  BRAZE_FN void consume(int group) const {
    constexpr int kTurns = kConsumers / kSharers;
    const int turn = Schedule::kTakesTurns ? group : 0;
    const int first_row = Schedule::kTakesTurns ? 0 : group * kBands * 64;
    const int my_row = first_row + threadIdx.x % kWarpgroupThreads / kWarpSize * 16 + threadIdx.x % kWarpSize / 4;
    Cursor cursor;
    cursor.skip(turn * steps_);
    pdl_wait();
    for (u32 index = first_tile() + turn * tile_stride(); index < tiles_; index += kTurns * tile_stride()) {
      const Tile tile = tile_at(index);
      Epilogue epilogue{region_, tile.batch, tile.top + my_row, tile.left / kLanes + int(threadIdx.x % 4)};
      epilogue.start();
      // Without the turn, a consumer could mistake an earlier lap of a stage for the one that it waits for.
      if (Schedule::kTakesTurns && index != first_tile()) {
        asm volatile("bar.sync %0, %1;" ::"r"(1 + turn), "n"(2 * kWarpgroupThreads) : "memory");
      }
      Sums sums;
      multiply(sums, cursor, first_row, [&]() BRAZE_INLINE {
        if (Schedule::kTakesTurns && index + tile_stride() < tiles_) {
          asm volatile("bar.arrive %0, %1;" ::"r"(2 - turn), "n"(2 * kWarpgroupThreads) : "memory");
        }
      });
      if constexpr (kSplit > 1) {
        if (add_parts(sums[0])) epilogue.finish(sums);
        return;  // such a grid has a cluster for each tile
      }
      epilogue.finish(sums);
      cursor.skip((kTurns - 1) * steps_);
    }
  }

  const Region& region_;
  const TensorMap* maps_;
  u32 stages_;
  u32 rank_;
  u32 steps_;
  u32 row_tiles_;
  u32 column_tiles_;
  u32 tiles_;
};

template <class Schedule, class Region>
BRAZE_FN void wgmma_matmul(const Region& region, const TensorMap* maps) {
  extern __shared__ __align__(16) char shared[];
  WgmmaMatmul<Schedule, Region>(region, maps, shared_address(shared)).run();
}

}  // namespace braze
