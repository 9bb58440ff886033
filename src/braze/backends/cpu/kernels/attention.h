// A task is a band of one head's queries, so the scores held at once grow with the keys and not with their square.
#pragma once

#include "braze/backends/cpu/kernels/dot_tile.h"

// These need the platform first.
#include "braze/backends/codegen/kernels/kv_cache.h"
#include "braze/backends/codegen/kernels/zeroed_rows.h"

namespace braze {

template <CpuAttentionConfig C, class Region>
BRAZE_FN void skeleton(const Region given, Task task) {
  using Wide = typename Region::Accumulator;
  const i64 bands = ceil_div(given.rows(), C.tile_rows);
  const i64 batch = task.index / bands;
  const auto& region = as_attention(given, batch);
  const i64 top = task.index % bands * C.tile_rows;
  const i64 height = op::min<i64>(C.tile_rows, region.rows() - top);
  const i64 keys = region.keys();
  const i64 width = region.columns();

  Wide* weights = task.take_scratch<Wide>(height * keys);
  Wide* mixed = task.take_scratch<Wide>(height * width);
  const auto q = widened<Wide>(from(region.q(batch), top, 0), height, region.depth(), task);
  const auto v = widened<Wide>(region.v(batch), keys, width, task);
  multiply_dense(task, q, transposed(region.k(batch)), weights, height, keys, region.depth());

  for (i64 row = 0; row < height; ++row) {
    Wide* line = weights + row * keys;
    Wide peak = -op::infinity<Wide>();
    for (i64 key = 0; key < keys; ++key) line[key] = region.score(batch, top + row, key, line[key]);
    for (i64 key = 0; key < keys; ++key) peak = line[key] > peak ? line[key] : peak;
    const Wide shift = peak == -op::infinity<Wide>() ? Wide(0) : peak;
    f64 total = 0;
    for (i64 key = 0; key < keys; ++key) total += line[key] = op::exp(line[key] - shift);
    const bool zeroed = gives_zeros(region, batch, top + row, peak, Wide(total));
    const auto inverse = Wide(1 / total);
    for (i64 key = 0; key < keys; ++key) line[key] = zeroed ? Wide(0) : line[key] * inverse;
  }

  multiply(task, Matrix<Wide>{weights, keys, 1}, v, mixed, height, width, keys);
  for (i64 row = 0; row < height; ++row) {
    for (i64 column = 0; column < width; column += Region::kLanes) {
      region.finish(batch, top + row, column / Region::kLanes, mixed + row * width + column);
    }
  }
}

}  // namespace braze
