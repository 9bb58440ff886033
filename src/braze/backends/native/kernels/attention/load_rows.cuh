// Rows that may lie anywhere, as those of a paged cache do, on their way to shared memory.
#pragma once

#include "braze/backends/native/kernels/attention/e4m3.cuh"
#include "braze/backends/native/kernels/common/tiles.cuh"

namespace braze {

// Each kThreads neighbouring threads start filling a tile, eight of them to each 128 bytes of a row. Row r is at
// row_at(r). What lies beyond `rows` x `width`, which counts in 16 bits, isn't read and becomes zeros. With a
// type to widen them to, rows of E4M3 go through registers.
template <int kThreads, class Wide = void, class Tile, class RowAt>
BRAZE_FN void load_rows(Tile tile, int rows, int width, const RowAt& row_at) {
  constexpr int kRowsAtOnce = kThreads / 8;
  const int top = threadIdx.x % kThreads / 8, column = threadIdx.x % 8 * 8;
  BRAZE_UNROLL for (int down = 0; down < Tile::kRows; down += kRowsAtOnce) {
    if (down + kRowsAtOnce > Tile::kRows && top + down >= Tile::kRows) break;
    const auto* row = row_at(top + down);
    const u16* from = reinterpret_cast<const u16*>(row) + column;
    const u32 to = tile.at(top + down % 8, column) + down / 8 * 8 * kSwizzleRowBytes;
    BRAZE_UNROLL for (int across = 0; across < Tile::kWidth; across += kSwizzleWidth) {
      if (across + kSwizzleWidth > Tile::kWidth && across + column >= Tile::kWidth) break;
      const bool exists = top + down < rows && across + column < width;
      if constexpr (sizeof(*row) == 1 && !kSame<Wide, void>) {
        *in_smem<Words<16>>(to + Tile{0}.at(0, across)) =
            widened_vector<Wide>(row + (across + column) * sizeof(u16) / sizeof(Wide), exists);
      } else {
        cp_async(to + Tile{0}.at(0, across), from + across, exists);
      }
    }
  }
}

}  // namespace braze
