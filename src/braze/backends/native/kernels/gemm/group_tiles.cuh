// A grouped matmul's tiles of rows, numbered with no gaps, so that a group with no rows costs nothing. Each block
// works the numbering out from the groups' ends, which only the device knows.
#pragma once

#include "braze/backends/native/kernels/common/tile_scheduler.cuh"

namespace braze {

template <TileGrid G>
class GroupTiles {
  struct Start {
    int row, tile;
  };
  static constexpr int kRounds = ceil_div(G.groups, kWarpSize);
  static_assert(G.table_bytes() >= (G.groups + 1) * sizeof(Start) && G.cluster() == G.split_k);

 public:
  // By the whole block. It waits for the launch before this one.
  template <class Region>
  BRAZE_FN GroupTiles(const Region& region, u32 table)
      : starts_(in_smem<Start>(table)), columns_(region.columns()), column_tiles_(ceil_div(columns_, G.columns)) {
    pdl_wait();
    if (threadIdx.x < kWarpSize) fill(region);
    __syncthreads();
    row_tiles_ = starts_[G.groups].tile;
  }

  BRAZE_FN u32 count() const { return row_tiles_ * column_tiles_; }

  BRAZE_FN Tile operator[](u32 index) const {
    const auto [down, across] = rasterize<G.band>(index, row_tiles_, column_tiles_);
    int group = 0;
    for (int high = G.groups; high - group > 1;) {
      const int middle = (group + high) / 2;
      (starts_[middle].tile <= int(down) ? group : high) = middle;
    }
    const int column = across * G.columns;
    return {0,
            starts_[group].row + (int(down) - starts_[group].tile) * G.rows,
            column,
            G.rows,
            starts_[group + 1].row,
            group * columns_ + column};
  }

 private:
  // The ends are clamped, so that no value there leads outside a buffer.
  template <class Region>
  BRAZE_FN void fill(const Region& region) const {
    const int me = threadIdx.x;
    int ends[kRounds];
    BRAZE_LANES(kRounds) {
      const int end = region.group_ends()[op::min(lane * kWarpSize + me, G.groups - 1)];
      ends[lane] = op::min<int>(op::max(end, 0), region.rows());
    }
    Start before{0, 0};
    if (me == 0) starts_[0] = before;
    BRAZE_UNROLL for (int round = 0; round < kRounds; ++round) {
      const int neighbours = __shfl_up_sync(kWholeWarp, ends[round], 1);
      const int rows = op::max(ends[round] - (me == 0 ? before.row : neighbours), 0);
      const int tiles = sum_through_lane<int>(ceil_div(rows, G.rows));
      const Start next{ends[round], before.tile + tiles};
      if (round * kWarpSize + me < G.groups) starts_[round * kWarpSize + me + 1] = next;
      before = {shuffle(next.row, kWarpSize - 1), shuffle(next.tile, kWarpSize - 1)};
    }
  }

  Start* starts_;  // of each group, and the end of the last
  int columns_;
  u32 column_tiles_;
  u32 row_tiles_;
};

// The tiles of any matmul. `table` is the shared memory that a grouped one needs.
template <TileGrid G, class Region>
BRAZE_FN auto tiles_of(const Region& region, u32 table, int tile_rows = G.rows) {
  if constexpr (G.groups > 0) {
    return GroupTiles<G>(region, table);
  } else {
    return DenseTiles<G>(region.batches(), region.rows(), region.columns(), tile_rows);
  }
}

template <class Region>
BRAZE_FN i64 end_row(const Region& region, const Tile& tile) {
  return Region::kGroups > 0 ? tile.group_end : region.rows();
}

// Of the right operand.
template <class Region>
BRAZE_FN int weight_column(const Tile& tile) {
  return Region::kGroups > 0 ? tile.group_column : tile.column;
}

}  // namespace braze
