// Tiles of 16-bit floats in shared memory, and how they get there.
#pragma once

#include "braze/backends/native/kernels/common/tensor_core.cuh"

namespace braze {

BRAZE_FN u32 align_for_swizzle(u32 address) { return (address + kSwizzleAlignment - 1) & ~u32(kSwizzleAlignment - 1); }

// kRows x kWidth 16-bit floats in shared memory, as swizzled tiles side by side.
template <int kTileRows, int kTileWidth>
struct SwizzledTile {
  static constexpr int kRows = kTileRows, kWidth = kTileWidth;
  static constexpr int kPartBytes = kRows * kSwizzleRowBytes;
  static constexpr int kBytes = swizzled_bytes(kRows, kWidth);
  u32 base;

  BRAZE_FN u32 at(int row, int column) const {
    return base + column / kSwizzleWidth * kPartBytes + row * kSwizzleRowBytes + (column / 8 % 8 ^ row % 8) * 16;
  }
};

// Copies tiles of a matrix into shared memory, starting at its top left. What the matrix lacks of a tile becomes zeros.
template <int kThreads, class Tile, class Half>
class TileLoader {
  static constexpr int kVectorsPerRow = Tile::kWidth / 8;
  // Whole eights of rows at a time, so that a thread keeps its column, and its place in a swizzle.
  static constexpr int kMostRows = kThreads / kVectorsPerRow;
  static constexpr int kRowsAtOnce = kMostRows / 8 * 8;
  static_assert(kRowsAtOnce > 0);

 public:
  explicit BRAZE_FN TileLoader(Matrix<Half> source)
      : next_(source.at(top(), column())), row_stride_(source.row_stride) {}

  // The matrix has `rows` x `width` elements from this tile's corner on.
  BRAZE_FN void start(Tile tile, int rows, int width) const {
    if (kRowsAtOnce * kVectorsPerRow < kThreads && top() >= kRowsAtOnce) return;
    const int mine = column() < width ? rows - top() : 0;
    const u32 to = tile.at(top(), column());
    BRAZE_UNROLL for (int down = 0; down < Tile::kRows; down += kRowsAtOnce) {
      if (down + kRowsAtOnce > Tile::kRows && top() + down >= Tile::kRows) break;
      cp_async(to + Tile{0}.at(down, 0), next_ + down * row_stride_, down < mine);
    }
  }

  BRAZE_FN void move_down() { next_ += Tile::kRows * row_stride_; }
  BRAZE_FN void move_right() { next_ += Tile::kWidth; }

 private:
  static BRAZE_FN int top() { return threadIdx.x / kVectorsPerRow; }
  static BRAZE_FN int column() { return threadIdx.x % kVectorsPerRow * 8; }

  const Half* next_;
  i64 row_stride_;
};

}  // namespace braze
