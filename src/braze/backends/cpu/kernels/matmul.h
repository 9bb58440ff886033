// A task is one tile of the result. Tiles don't depend on the number of threads, so neither do the bits.
#pragma once

#include "braze/backends/cpu/kernels/dot_tile.h"
#include "braze/backends/cpu/kernels/packed_tile.h"

namespace braze {

template <class Schedule, class Region>
BRAZE_FN void matmul(const Region region, Task task) {
  using Wide = typename Region::Accumulator;
  const i64 column_tiles = ceil_div(region.columns(), Schedule::kTileColumns);
  const i64 row_tiles = ceil_div(region.rows(), Schedule::kTileRows);
  const i64 batch = task.index / (column_tiles * row_tiles);
  const i64 top = task.index / column_tiles % row_tiles * Schedule::kTileRows;
  const i64 left = task.index % column_tiles * Schedule::kTileColumns;
  const i64 height = op::min<i64>(Schedule::kTileRows, region.rows() - top);
  const i64 width = op::min<i64>(Schedule::kTileColumns, region.columns() - left);

  Scratch scratch(task);
  Wide* products = scratch.take<Wide>(height * width);
  const auto rows = from(region.left(batch), top, 0);
  if constexpr (kHasPackedWeights<Region>) {
    multiply_packed<Schedule::kTileColumns>(task, rows, region.right(batch), left, products, height, width,
                                            region.depth(), scratch);
  } else {
    const auto a = widened<Wide>(rows, height, region.depth(), scratch);
    multiply_dense(task, a, from(region.right(batch), 0, left), products, height, width, region.depth(), scratch);
  }
  for (i64 row = 0; row < height; ++row) {
    for (i64 column = 0; column < width; column += Region::kLanes) {
      region.finish(batch, top + row, (left + column) / Region::kLanes, products + row * width + column);
    }
  }
}

}  // namespace braze
