// Runs a region's epilogue straight from wgmma's accumulators, with no trip through shared memory.
//
// An item is 16 x 8 of them, of which lane 4g + t holds columns 2t and 2t + 1 of rows g and g + 8. A layout says which
// results those are. It cuts a warp's items into pieces, each a few whole vectors of results for every lane.
#pragma once

#include "braze/backends/native/kernels/common/tile_scheduler.cuh"
#include "braze/backends/native/kernels/gemm/wgmma_configs.h"

namespace braze {

struct VectorPlace {
  int row, vector;
};

// Rows go along M. The loader shuffles the B operand's rows within each 4 x kLanes, such that what a thread has of
// kLanes / 2 items in a row are neighbouring columns. Its first fetches start before the products.
template <WgmmaTiling T, class Region>
struct RowsAlongM {
  static constexpr int kLanes = Region::kLanes, kPieceItems = kLanes / 2, kPieceVectors = 2;
  static constexpr bool kFetchesEarly = true;
  static constexpr int kSpareRegisters = (T.consumers == 3 ? 112 : 200) - T.accumulators();
  static constexpr int kAhead = op::max(kSpareRegisters * 2 / int(sizeof(typename Region::Fetched)), 1), kRefill = 1;

  // `warp` counts through those on the tile.
  static BRAZE_FN VectorPlace place(const Region&, Tile tile, u32 warp, int piece, int vector) {
    constexpr int kBandPieces = T.n / (4 * kLanes);
    const int my_row = warp / 4 * T.bands * 64 + warp % 4 * 16 + threadIdx.x % kWarpSize / 4;
    return {tile.row + my_row + piece / kBandPieces * 64 + vector * 8,
            tile.column / kLanes + int(threadIdx.x % 4) + piece % kBandPieces * 4};
  }
  static BRAZE_FN bool is_own(Tile, int /*row*/) { return true; }
  static BRAZE_FN f32 value(const f32 (&items)[kPieceItems][4], int vector, int lane) {
    return items[lane / 2][2 * vector + lane % 2];
  }
};

// Rows go along N, and a warp has neighbouring strips of channels along M. The loader orders a strip such that lane
// 4g + t has channels 2g and 2g + 1.
template <WgmmaTiling T, class Region>
struct RowsAlongN {
  static constexpr int kLanes = Region::kLanes, kRowVectors = 2 / kLanes;
  static constexpr int kPieceItems = 1, kPieceVectors = 2 * kRowVectors;
  static constexpr bool kFetchesEarly = false;
  static constexpr int kAhead = op::max<int>(64 / (kRowVectors * sizeof(typename Region::Fetched)), 1);
  static constexpr int kRefill = kAhead;

  // TMA is slow to fill in rows that don't exist, so the last tile moves up, and leaves some to the one before it.
  static BRAZE_FN int first_row(const Region& region, Tile tile) {
    return op::max(op::min<int>(tile.row, region.rows() - T.n), 0);
  }
  static BRAZE_FN int first_strip(Tile tile) { return u32(tile.column) / kStripChannels; }

  // Pieces past a warp's own are those of the warps after it.
  static BRAZE_FN VectorPlace place(const Region& region, Tile tile, int warp, int piece, int vector) {
    const int row = first_row(region, tile) + piece % (T.n / 8) * 8;
    const int channel = (first_strip(tile) + warp * T.bands + piece / (T.n / 8)) * kStripChannels;
    return {int(row + threadIdx.x % 4 * 2 + vector / kRowVectors),
            int(channel / kLanes + threadIdx.x % kWarpSize / 4 * kRowVectors + vector % kRowVectors)};
  }
  static BRAZE_FN bool is_own(Tile tile, int row) { return row >= tile.row; }
  static BRAZE_FN f32 value(const f32 (&items)[1][4], int vector, int lane) {
    return items[0][2 * (vector % kRowVectors + lane) + vector / kRowVectors];
  }
};

// Finishes kPieces pieces, each of whose vectors goes to place_of(piece, vector). What the region reads for them is
// fetched up to Layout::kAhead pieces ahead, Layout::kRefill at a time.
template <class Layout, int kPieces, class Region, class PlaceOf>
class Epilogue {
  static constexpr int kLanes = Region::kLanes, kVectors = Layout::kPieceVectors, kItems = Layout::kPieceItems;
  static constexpr int kAhead = op::min(Layout::kAhead, kPieces), kRefill = op::min(Layout::kRefill, kAhead);

 public:
  BRAZE_FN Epilogue(const Region& region, Tile tile, const PlaceOf& place_of)
      : region_(region), tile_(tile), place_of_(place_of) {}

  BRAZE_FN void start() { BRAZE_UNROLL for (int piece = 0; piece < kAhead; ++piece) fetch(piece); }

  // sums_of(item, sums) gives each item in turn.
  template <class SumsOf>
  BRAZE_FN void finish(const SumsOf& sums_of) {
    BRAZE_UNROLL for (int piece = 0; piece < kPieces; ++piece) {
      f32 items[kItems][4];
      BRAZE_LANES(kItems) sums_of(piece * kItems + lane, items[lane]);
      BRAZE_UNROLL for (int index = 0; index < kVectors; ++index) {
        const auto [row, vector] = place_of_(piece, index);
        f32 values[kLanes];
        BRAZE_LANES(kLanes) values[lane] = Layout::value(items, index, lane);
        if (Layout::is_own(tile_, row) && row < rows() && vector < vectors()) {
          region_.finish(tile_.batch, row, vector, values, fetched_[piece % kAhead][index]);
        }
      }
      if ((piece + 1) % kRefill != 0) continue;
      BRAZE_LANES(kRefill) {
        const int next = piece + 1 - kRefill + kAhead + lane;
        if (next < kPieces) fetch(next);
      }
    }
  }

 private:
  BRAZE_FN int rows() const { return region_.rows(); }
  BRAZE_FN int vectors() const { return region_.columns() / kLanes; }

  BRAZE_FN void fetch(int piece) {
    BRAZE_LANES(kVectors) {
      const auto [row, vector] = place_of_(piece, lane);
      fetched_[piece % kAhead][lane] =
          region_.fetch(tile_.batch, op::min(row, rows() - 1), op::min(vector, vectors() - 1));
    }
  }

  const Region& region_;
  Tile tile_;
  PlaceOf place_of_;
  typename Region::Fetched fetched_[kAhead][kVectors];
};

}  // namespace braze
