// Deals the tiles of a matrix of results out to clusters of blocks. A persistent grid goes round them several times.
#pragma once

#include "braze/backends/native/kernels/common/platform.cuh"

namespace braze {

struct TileIndex {
  u32 down, across;
};

// Down a band of rows, then across, so that the tiles under way at once share what they read from L2.
template <u32 kBand>
BRAZE_FN TileIndex rasterize(u32 index, u32 row_tiles, u32 column_tiles) {
  const u32 top = index / (kBand * column_tiles) * kBand;
  const u32 height = op::min(row_tiles - top, kBand);
  const u32 place = index - top * column_tiles;
  return {top + place % height, place / height};
}

// Where a block's tile starts.
struct Tile {
  int batch, row, column;
  int rows;                     // fewer than the grid's, where a launch has chosen narrower tiles
  int group_end, group_column;  // in a grouped matmul: where its group's rows end, and its place among all the weights
};

// A block's share of K, in stages.
struct StepRange {
  u32 first, count;
};

template <TileGrid G>
class DenseTiles {
 public:
  BRAZE_FN DenseTiles(i64 batches, i64 rows, i64 columns, int tile_rows)
      : batches_(batches),
        tile_rows_(tile_rows),
        row_tiles_((u32(rows) + tile_rows * G.cluster_rows - 1) / u32(tile_rows * G.cluster_rows)),
        column_tiles_(ceil_div(columns, G.columns)) {}

  BRAZE_FN u32 count() const { return batches_ * row_tiles_ * column_tiles_; }

  BRAZE_FN Tile operator[](u32 index) const {
    const u32 batch = batches_ == 1 ? 0 : index / (row_tiles_ * column_tiles_);
    const u32 in_batch = index - batch * (row_tiles_ * column_tiles_);
    const auto tile = [&](TileIndex at) BRAZE_INLINE -> Tile {
      return {int(batch), int((at.down * G.cluster_rows + (G.cluster_rows > 1 ? rank() : 0)) * tile_rows_),
              int(at.across * G.columns), tile_rows_};
    };
    if (G.is_often_one_row && row_tiles_ == 1) return tile({0, in_batch});
    return tile(rasterize<G.band>(in_batch, row_tiles_, column_tiles_));
  }

 private:
  static BRAZE_FN u32 rank() { return blockIdx.x % G.cluster(); }

  u32 batches_;
  int tile_rows_;
  u32 row_tiles_;
  u32 column_tiles_;
};

// `Tiles` numbers them. A cluster takes those from first() on, stride() apart.
template <TileGrid G, class Tiles>
struct TileScheduler : Tiles {
  static constexpr int kCluster = G.cluster();

  static BRAZE_FN u32 first() { return blockIdx.x / kCluster; }
  static BRAZE_FN u32 stride() { return gridDim.x / kCluster; }

  // Two ways to split `steps` of K. Equal shares may run past its end, and exact ones may be empty.
  static BRAZE_FN StepRange equal_share(u32 steps) {
    const u32 each = (steps + G.split_k - 1) / G.split_k;
    return {part() * each, each};
  }
  static BRAZE_FN StepRange exact_share(u32 steps) {
    const u32 first = steps * part() / G.split_k;
    return {first, steps * (part() + 1) / G.split_k - first};
  }
  static BRAZE_FN u32 part() { return G.split_k > 1 ? blockIdx.x % kCluster : 0; }
};

}  // namespace braze
