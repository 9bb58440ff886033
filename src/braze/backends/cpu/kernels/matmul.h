// A task is one tile of the result. Tiles don't depend on the number of threads, so neither do the bits.
#pragma once

#include "braze/backends/cpu/kernels/dot_tile.h"
#include "braze/backends/cpu/kernels/packed_tile.h"

// This needs the platform first.
#include "braze/backends/codegen/kernels/row_tiles.h"

namespace braze {

template <CpuMatmulConfig C, class Region>
BRAZE_FN void skeleton(const Region region, Task task) {
  using Wide = typename Region::Accumulator;
  const i64 column_tiles = ceil_div(region.columns(), C.tile_columns);
  const i64 row_tiles = row_slots<C.tile_rows>(region);
  const i64 batch = task.index / (column_tiles * row_tiles);
  const auto tile = row_tile_at<C.tile_rows>(region, task.index / column_tiles % row_tiles);
  const auto [top, height, first_column] = tile;
  if (height <= 0) return;
  const i64 left = task.index % column_tiles * C.tile_columns;
  const i64 width = op::min<i64>(C.tile_columns, region.columns() - left);

  Wide* products = task.take_scratch<Wide>(height * width);
  const auto rows = from(region.left(batch), top, 0);
  if constexpr (Region::kHasPackedWeights) {
    multiply_packed<C.tile_columns>(task, rows, region.right(batch), first_column + left, products, height, width,
                                    region.depth());
  } else {
    const auto a = widened<Wide>(rows, height, region.depth(), task);
    multiply_dense(task, a, from(region.right(batch), 0, first_column + left), products, height, width, region.depth());
  }
  with_wide_vectors([=]() BRAZE_INLINE {
    for (i64 row = 0; row < tile.height; ++row) {
      for (i64 column = 0; column < width; column += Region::kLanes) {
        region.finish(batch, tile.top + row, (left + column) / Region::kLanes, products + row * width + column);
      }
    }
  });
}

}  // namespace braze
