// Matmul on the CUDA cores, for every type, size and alignment. A block takes a square tile, and a thread 4 x 4 of it.
#pragma once

#include "braze/backends/native/kernels/common/platform.cuh"
#include "braze/backends/native/kernels/gemm/configs.h"
// After the platform.
#include "braze/backends/codegen/kernels/row_tiles.h"

namespace braze {

// Copies [kTile, kDepth] of `source` into tile[depth][row], with zeros past its edges. Neighbouring threads read
// neighbouring addresses, whichever way the matrix is stored.
template <int kTile, int kDepth, int kThreads, class Wide, class T>
BRAZE_FN void stage_tile(Wide (&tile)[kDepth][kTile + 4], Matrix<T> source, i64 rows, i64 depth) {
  const bool depth_is_contiguous = source.column_stride == 1;
  BRAZE_UNROLL for (int first = 0; first < kTile * kDepth; first += kThreads) {
    const int element = first + threadIdx.x;
    const int row = depth_is_contiguous ? element / kDepth : element % kTile;
    const int k = depth_is_contiguous ? element % kDepth : element / kTile;
    tile[k][row] = row < rows && k < depth ? Wide(read(source.at(row, k))) : Wide(0);
  }
}

// The same for a packed weight, from `channel` and `first_k` on.
template <int kTile, int kDepth, int kThreads, class Wide, class Weights>
BRAZE_FN void stage_packed_tile(Wide (&tile)[kDepth][kTile + 4], const Weights& weights, i64 channel, i64 first_k,
                                i64 channels, i64 depth) {
  BRAZE_UNROLL for (int first = 0; first < kTile * kDepth; first += kThreads) {
    const int row = (first + threadIdx.x) % kTile;
    const int k = (first + threadIdx.x) / kTile;
    tile[k][row] = row < channels && k < depth ? Wide(weights.value(first_k + k, channel + row)) : Wide(0);
  }
}

template <PlainGemmConfig C, class Region>
BRAZE_FN void skeleton(const Region& region) {
  using Wide = typename Region::Accumulator;
  constexpr int kTile = C.tile;
  constexpr int kDepth = 16;
  constexpr int kSide = C.kThreadSide, kThreads = C.launch().threads;
  static_assert(kSide % Region::kLanes == 0);
  __shared__ Wide left_tile[kDepth][kTile + 4];
  __shared__ Wide right_tile[kDepth][kTile + 4];

  const u32 column_tiles = ceil_div(region.columns(), kTile);
  const u32 row_tiles = row_slots<kTile>(region);
  const i64 batch = blockIdx.x / column_tiles / row_tiles;
  const auto [top, height, first_column] = row_tile_at<kTile>(region, blockIdx.x / column_tiles % row_tiles);
  if (height <= 0) return;
  const i64 left = i64(blockIdx.x % column_tiles) * kTile;
  const int my_top = threadIdx.x / (kTile / kSide) * kSide;
  const int my_left = threadIdx.x % (kTile / kSide) * kSide;
  const auto a = region.left(batch);
  const auto b = region.right(batch);

  Wide sums[kSide][kSide] = {};
  for (i64 start = 0; start < region.depth(); start += kDepth) {
    const i64 depth = region.depth() - start;
    stage_tile<kTile, kDepth, kThreads>(left_tile, from(a, top, start), height, depth);
    const i64 columns = region.columns() - left;
    if constexpr (Region::kHasPackedWeights) {
      stage_packed_tile<kTile, kDepth, kThreads>(right_tile, b, first_column + left, start, columns, depth);
    } else {
      stage_tile<kTile, kDepth, kThreads>(right_tile, from(transposed(b), first_column + left, start), columns, depth);
    }
    __syncthreads();
    BRAZE_UNROLL for (int k = 0; k < kDepth; ++k) {
      BRAZE_UNROLL for (int row = 0; row < kSide; ++row) {
        BRAZE_LANES(kSide) op::add_product(sums[row][lane], left_tile[k][my_top + row], right_tile[k][my_left + lane]);
      }
    }
    __syncthreads();
  }

  BRAZE_UNROLL for (int row = 0; row < kSide; ++row) {
    BRAZE_UNROLL for (int first = 0; first < kSide; first += Region::kLanes) {
      const i64 column = left + my_left + first;
      if (my_top + row < height && column < region.columns()) {
        region.finish(batch, top + my_top + row, column / Region::kLanes, sums[row] + first);
      }
    }
  }
}

}  // namespace braze
