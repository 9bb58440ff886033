// From a warp's sums for 16 queries, `top` being the first, to the region's results.
#pragma once

#include "braze/backends/native/kernels/attention/online_softmax.cuh"
#include "braze/backends/native/kernels/common/tiles.cuh"

namespace braze {

template <class Region>
BRAZE_FN void finish_four(const Head<Region>& head, int query, u32 column, const f32 (&values)[4]) {
  BRAZE_LANES(4 / Region::kLanes) head.finish(query, column / Region::kLanes + lane, values + lane * Region::kLanes);
}

// For any epilogue. Neighbours trade halves of two tiles, so that each has four columns and a row's stores fill whole
// sectors.
template <class Region, int kTiles>
BRAZE_FN void finish_from_registers(const Head<Region>& head, const f32 (&mixed)[kTiles][4], const RowScales& scales,
                                    int top, int first_column) {
  const int me = threadIdx.x % kWarpSize;
  const bool is_odd = me % 2 != 0;
  BRAZE_UNROLL for (int row = 0; row < 2; ++row) {
    f32 values[kTiles / 2][4];
    BRAZE_UNROLL for (int pair = 0; pair < kTiles / 2; ++pair) {
      BRAZE_LANES(2) {
        const f32 left = mixed[2 * pair][2 * row + lane], right = mixed[2 * pair + 1][2 * row + lane];
        const f32 traded = __shfl_xor_sync(kWholeWarp, is_odd ? left : right, 1);
        values[pair][lane] = scales(row, is_odd ? traded : left);
        values[pair][2 + lane] = scales(row, is_odd ? right : traded);
      }
    }
    const int query = top + me / 4 + 8 * row;
    if (query >= head.rows()) continue;
    BRAZE_LANES(kTiles / 2) {
      const int column = first_column + lane * 16 + me % 2 * 8 + me % 4 / 2 * 4;
      if (column < head.region.columns()) finish_four(head, query, column, values[lane]);
    }
  }
}

using ResultTile = SwizzledTile<16, kSwizzleWidth>;

// For an epilogue that only stores. The results pass through the warp's own tile, and leave it as whole lines.
template <class Region, int kTiles>
BRAZE_FN void store_through(ResultTile tile, const Head<Region>& head, const f32 (&mixed)[kTiles][4],
                            const RowScales& scales, int top, int first_column) {
  const int me = threadIdx.x % kWarpSize;
  BRAZE_UNROLL for (int part = 0; part < kTiles / 8; ++part) {
    __syncwarp();
    BRAZE_UNROLL for (int step = 0; step < 4; ++step) {
      u32 fragment[4];
      BRAZE_LANES(4) {
        const f32* pair = mixed[8 * part + 2 * step + lane / 2] + lane % 2 * 2;
        fragment[lane] = to_half2<typename Region::Operand>(scales(lane % 2, pair[0]), scales(lane % 2, pair[1]));
      }
      stmatrix(tile.at(me % 16, step * 16 + me / 16 * 8), fragment);
    }
    __syncwarp();
    const int column = first_column + part * kSwizzleWidth + me % 8 * 8;
    BRAZE_LANES(4) {
      const int row = lane * 4 + me / 8;
      const Words<16> vector = *in_smem<Words<16>>(tile.at(row, me % 8 * 8));
      if (top + row < head.rows() && column < head.region.columns())
        *reinterpret_cast<Words<16>*>(head.region.result(head.batch, head.start() + top + row, column / 8)) = vector;
    }
  }
}

}  // namespace braze
