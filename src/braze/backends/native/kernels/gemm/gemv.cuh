// The GEMV: matmul for up to eight rows, where all that counts is to keep the weights coming.
//
// A block takes kStrips strips of channels and holds the rows whole in shared memory, so the region's prologue can
// write them there. Its warps, and those of the kSplit blocks of its cluster, take slices of K in turn, and their parts
// are added in a fixed order. The weights come through rings, which fill before the launch before this one has ended.
// In a grouped matmul a block has one row, and its group's weights.
//
// A loader, one for each weight format, says how a unit is brought in and multiplied. Strips past its block's own are
// not loaded, and their sums mean nothing.
#pragma once

#include "braze/backends/native/kernels/gemm/gemv_rings.cuh"
#include "braze/backends/native/kernels/gemm/streaming_copies.cuh"
#include "braze/backends/native/kernels/reduction/row_reduce.cuh"

namespace braze {

// The B fragments of a slice, two to each 16 bytes.
template <int kDepth>
struct TokenFragments {
  u32 words[kDepth / 32][4];

  template <class Half>
  BRAZE_FN TokenFragments(const Half* slice, int row_stride, int rows) {
    const int me = threadIdx.x % kWarpSize;
    const u32 mine = shared_address(slice + op::min(me % 8, rows - 1) * row_stride + me / 8 * 8);
    BRAZE_LANES(kDepth / 32) ldmatrix(words[lane], mine + lane * 32 * sizeof(Half));
  }

  template <class Half>
  BRAZE_FN void multiply(f32 (&sums)[4], const u32 (&a)[4], int step) const {
    mma<Half>(sums, a, words[step / 2][step % 2 * 2], words[step / 2][step % 2 * 2 + 1]);
  }
};

template <auto C, class Region, class Loader>
class Gemv {
  static constexpr GemvTiling T = C.tiling;
  static constexpr GemvUnit kUnit = C.unit();
  using Half = typename Region::Operand;
  static constexpr int kThreads = T.threads(), kWarps = T.warps, kSplit = T.split_k;
  static constexpr int kRows = T.rows, kStrips = T.strips, kChannels = kStrips * kStripChannels;
  static constexpr int kSlices = T.slices, kRowStride = T.row_stride(kUnit);
  static constexpr int kRingBytes = T.ring_bytes(kUnit);
  static constexpr int kLanes = Region::kLanes, kVectorsPerRow = kChannels / kLanes;
  static constexpr int kVectorsEach = ceil_div(kRows * kVectorsPerRow, kThreads* kSplit);
  static constexpr int kThreadsPerRow = T.threads_per_row();
  static_assert(T.partial_bytes() <= kRingBytes, "a warp's sums take over its ring");
  using Sums = f32[kStrips][4];

 public:
  BRAZE_FN Gemv(const Region& region, u32 shared) : region_(region), shared_(shared) {
    constexpr u32 kTiles = T.channel_tiles;
    const u64 all_strips = ceil_div(region.columns(), kStripChannels);
    first_strip_ = tile() * all_strips / kTiles;
    strips_ = all_strips % kTiles == 0 ? kStrips : (tile() + 1) * all_strips / kTiles - first_strip_;
    first_row_ = blockIdx.x / kSplit / kTiles * kRows;
    rows_ = op::min<i64>(region.rows() - first_row_, kRows);
  }

  BRAZE_FN void run(const TensorMap* maps) const {
    const GemvShare share{int(own_group() * (region_.columns() / kStripChannels) + first_strip_), strips_,
                          rank() * kWarps + warp()};
    if constexpr (T.has_producer) {
      BlockRing<C, Loader> ring(region_, shared_, share);
      if (ring.start(maps)) consume(ring, share.first_slice);
    } else {
      WarpRings<C, Loader> rings(region_, shared_, share);
      consume(rings, share.first_slice);
    }
  }

 private:
  BRAZE_FN void consume(auto& rings, int first_slice) const {
    stage_rows([&]() BRAZE_INLINE { rings.wait_for_launch(); });
    rings.fill();
    typename Region::Fetched fetched[kVectorsEach];
    BRAZE_LANES(kVectorsEach) {
      const int vector = own_vector(lane);
      fetched[lane] = region_.fetch(0, first_row_ + op::min(vector / kVectorsPerRow, rows_ - 1),
                                    op::min(column_vector(vector), region_.columns() / kLanes - 1));
    }
    sync();

    Sums sums = {};
    _Pragma("unroll 1") for (int slice = first_slice; rings.has_turn(slice); slice += kWarps * kSplit) {
      typename Loader::Tokens tokens{{staged(0) + op::min(slice, kSlices - 1) * kUnit.depth, kRowStride, rows_}};
      BRAZE_UNROLL for (int strip = 0; strip < kStrips; ++strip) {
        rings.take(slice, strip,
                   [&](u32 stage) BRAZE_INLINE { Loader::multiply(sums[strip], stage, slice, tokens, strip == 0); });
      }
    }
    rings.drain();
    write_partials(sums);
    kSplit > 1 ? cluster_sync() : sync();
    finish(fetched);
    // No block may leave while another can still read its sums.
    if constexpr (kSplit > 1) cluster_sync();
  }

  static BRAZE_FN void sync() { T.has_producer ? named_barrier_sync<kThreads>(1) : __syncthreads(); }
  static BRAZE_FN int rank() { return blockIdx.x % kSplit; }
  static BRAZE_FN u32 tile() { return blockIdx.x / kSplit % u32(T.channel_tiles); }
  static BRAZE_FN int warp() { return threadIdx.x / kWarpSize; }
  BRAZE_FN Half* staged(int row) const { return in_smem<Half>(shared_ + kWarps * kRingBytes) + row * kRowStride; }
  BRAZE_FN f32* partials(int of_warp) const { return in_smem<f32>(shared_ + of_warp * kRingBytes); }

  // How many groups end before the block's row. Unless the ends are known to be there, it waits for them before it lets
  // the next launch start, to which they are then known to be.
  BRAZE_FN int own_group() const {
    if constexpr (Region::kGroups == 0) {
      return 0;
    } else {
      if (!region_.group_ends_are_settled()) pdl_wait();
      pdl_launch_dependents();
      int ended = 0;
      BRAZE_LANES(ceil_div(Region::kGroups, kWarpSize)) {
        const int group = lane * kWarpSize + threadIdx.x % kWarpSize;
        ended += group < Region::kGroups - 1 && region_.group_ends()[group] <= first_row_;
      }
      return __reduce_add_sync(kWholeWarp, ended);
    }
  }

  // The vectors of the block's tile are dealt out to the threads of the cluster.
  static BRAZE_FN int own_vector(int index) { return (index * kThreads + threadIdx.x) * kSplit + rank(); }
  BRAZE_FN i64 column_vector(int vector) const {
    return first_strip_ * (kStripChannels / kLanes) + vector % kVectorsPerRow;
  }

  template <class Begin>
  struct PrologueRow : SharedRow<RowReduceConfig{kThreads, kThreadsPerRow, T.prologue_slots}, T.has_producer> {
    const Begin& begin;
  };

  // `begin` waits for the launch before this one. A norm asks for its gains first, or they would queue behind weights.
  template <class Begin>
  BRAZE_FN void stage_rows(const Begin& begin) const {
    const int row = threadIdx.x / kThreadsPerRow;
    const int depth = region_.depth();
    for (int k = depth + threadIdx.x % kThreadsPerRow; k < kSlices * kUnit.depth; k += kThreadsPerRow) {
      staged(row)[k] = {};
    }
    if constexpr (T.has_prologue) {
      PrologueRow<Begin> mine{{first_row_ + op::min(row, rows_ - 1), region_.vectors(), row < rows_}, begin};
      region_.stage(mine, tile() * kSplit + rank(), staged(row));
    } else {
      begin();
      if (row >= rows_) return;
      constexpr int kAtOnce = op::min<i64>(ceil_div(kSlices * kUnit.depth, 8 * kThreadsPerRow), 8);
      const auto* from = reinterpret_cast<const Words<16>*>(region_.left(0).at(first_row_ + row, 0));
      for (int first = threadIdx.x % kThreadsPerRow; first < depth / 8; first += kAtOnce * kThreadsPerRow) {
        Words<16> vectors[kAtOnce];
        BRAZE_LANES(kAtOnce) vectors[lane] = from[op::min(first + lane * kThreadsPerRow, depth / 8 - 1)];
        BRAZE_LANES(kAtOnce) {
          const int vector = first + lane * kThreadsPerRow;
          if (vector < depth / 8) reinterpret_cast<Words<16>*>(staged(row))[vector] = vectors[lane];
        }
      }
    }
  }

  BRAZE_FN void write_partials(const Sums& sums) const {
    BRAZE_UNROLL for (int odd = 0; odd < op::min(kRows, 2); ++odd) {
      const int row = threadIdx.x % 4 * 2 + odd;
      if (row >= rows_) break;
      f32* mine = partials(warp()) + row * kChannels;
      BRAZE_LANES(kStrips) Loader::write(mine + lane * kStripChannels, sums[lane][odd], sums[lane][2 + odd]);
    }
  }

  BRAZE_FN void finish(const typename Region::Fetched (&fetched)[kVectorsEach]) const {
    BRAZE_UNROLL for (int index = 0; index < kVectorsEach; ++index) {
      const int vector = own_vector(index);
      const i64 end = op::min<i64>((first_strip_ + strips_) * kStripChannels, region_.columns());
      if (vector / kVectorsPerRow >= rows_ || column_vector(vector) * kLanes >= end) continue;
      f32 total[kLanes] = {};
      BRAZE_UNROLL for (int part = 0; part < kSplit * kWarps; ++part) {
        f32* theirs = partials(part % kWarps) + vector * kLanes;
        f32 values[kLanes];
        if constexpr (kSplit > 1) theirs = in_block(theirs, part / kWarps);
        load<kLanes, kLanes>(values, theirs);
        BRAZE_LANES(kLanes) total[lane] += values[lane];
      }
      region_.finish(0, first_row_ + vector / kVectorsPerRow, column_vector(vector), total, fetched[index]);
    }
  }

  const Region& region_;
  u32 shared_;
  int first_strip_;
  int strips_;
  i64 first_row_;
  int rows_;
};

template <template <auto, class> class Loader, auto C, class Region>
BRAZE_FN void gemv(const Region& region, const TensorMap* maps) {
  extern __shared__ __align__(128) char shared[];
  const u32 start = shared_address(shared);
  Gemv<C, Region, Loader<C, Region>>(region, C.tiling.has_producer ? align_for_swizzle(start) : start).run(maps);
}

}  // namespace braze
