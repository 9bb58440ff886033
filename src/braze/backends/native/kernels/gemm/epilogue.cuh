// Runs a region's epilogue straight from wgmma's accumulators, with no trip through shared memory.
//
// An item is 16 x 8 of them, of which lane 4g + t holds columns 2t and 2t + 1 of rows g and g + 8. A layout says which
// results those are. It cuts a warp's items into pieces, each a few whole vectors of results for every lane.
#pragma once

#include "braze/backends/native/kernels/gemm/group_tiles.cuh"
#include "braze/backends/native/kernels/gemm/wgmma_configs.h"

namespace braze {

struct VectorPlace {
  int row, vector;
};

// What a Fetched takes in registers, where a lone 16-bit element has one to itself.
template <class Region, class Fetched = typename Region::Fetched>
constexpr int kFetchedBytes = sizeof(Fetched) * (alignof(Fetched) == 2 ? 2 : 1);

// Rows go along M. A vector of more than two lanes is what a thread has of kLanes / 2 items in a row. For those to be
// neighbouring columns, either the loader has shuffled the B operand's rows within each 4 x kLanes, or a quad's threads
// swap their sums. Its first fetches start before the products.
template <WgmmaTiling T, class Region, bool kLoaderShuffles>
struct RowsAlongM {
  static constexpr int kLanes = Region::kLanes, kRowVectors = op::max(2 / kLanes, 1);
  static constexpr int kPieceItems = op::max(kLanes / 2, 1), kPieceVectors = 2 * kRowVectors;
  static constexpr bool kFetchesEarly = true;
  static constexpr int kSpareRegisters = (T.blocks_per_sm > 1                             ? 96
                                          : T.consumers == 3                              ? 112
                                          : T.consumers == 2 && T.consumer_registers == 0 ? 136
                                                                                          : 200) -
                                         T.accumulators();
  // Single elements take as many registers again for their addresses.
  static constexpr int kAhead = op::max(kSpareRegisters * 2 / (kRowVectors * kRowVectors * kFetchedBytes<Region>), 1),
                       kRefill = 1;

  // `warp` counts through those on the tile.
  static BRAZE_FN VectorPlace place(const Region&, Tile tile, u32 warp, int piece, int vector) {
    constexpr int kBandPieces = T.n / (8 * kPieceItems), kSwapped = kLoaderShuffles ? 1 : kPieceItems;
    const int my_row = warp / 4 * T.bands * 64 + warp % 4 * 16 + threadIdx.x % kWarpSize / 4;
    const int in_quad = threadIdx.x % kSwapped * (4 / kSwapped) + threadIdx.x % 4 / kSwapped;
    return {tile.row + my_row + piece / kBandPieces * 64 + vector / kRowVectors * 8,
            tile.column / kLanes + (in_quad + piece % kBandPieces * 4) * kRowVectors + vector % kRowVectors};
  }
  static BRAZE_FN bool is_own(Tile, int /*row*/) { return true; }

  // Transposes items and threads, a bit at a time.
  static BRAZE_FN void arrange(f32 (&items)[kPieceItems][4]) {
    BRAZE_UNROLL for (int bit = 1; !kLoaderShuffles && bit < kPieceItems; bit *= 2) {
      const bool is_upper = (threadIdx.x & bit) != 0;
      BRAZE_UNROLL for (int lower = 0; lower < kPieceItems; ++lower) {
        if ((lower & bit) != 0) continue;
        BRAZE_LANES(4) {
          const f32 low = items[lower][lane], high = items[lower + bit][lane];
          const f32 theirs = __shfl_xor_sync(kWholeWarp, is_upper ? low : high, bit);
          items[lower][lane] = is_upper ? theirs : low;
          items[lower + bit][lane] = is_upper ? high : theirs;
        }
      }
    }
  }
  static BRAZE_FN f32 value(const f32 (&items)[kPieceItems][4], int vector, int lane) {
    return items[lane / 2][2 / kRowVectors * vector + lane % 2];
  }
};

// Rows go along N, and a warp has neighbouring strips of channels along M. The loader orders a strip such that lane
// 4g + t has channels 2g and 2g + 1.
template <WgmmaTiling T, class Region>
struct RowsAlongN {
  static constexpr int kLanes = Region::kLanes, kRowVectors = 2 / kLanes;
  static constexpr int kPieceItems = 1, kPieceVectors = 2 * kRowVectors;
  static constexpr bool kFetchesEarly = false;
  static constexpr int kAhead = op::max(64 / (kRowVectors * kFetchedBytes<Region>), 1);
  static constexpr int kRefill = kAhead;

  // TMA is slow to fill in rows that don't exist, so the last tile moves up, and leaves some to the one before it.
  static BRAZE_FN int first_row(const Region& region, Tile tile) {
    return op::max(op::min<int>(tile.row, region.rows() - tile.rows), 0);
  }
  // Among all the weights.
  static BRAZE_FN int first_strip(Tile tile) { return u32(weight_column<Region>(tile)) / kStripChannels; }

  // Pieces past a warp's own are those of the warps after it.
  static BRAZE_FN VectorPlace place(const Region& region, Tile tile, int warp, int piece, int vector) {
    const int row = first_row(region, tile) + piece % (T.n / 8) * 8;
    const int channel = (int(u32(tile.column) / kStripChannels) + warp * T.bands + piece / (T.n / 8)) * kStripChannels;
    return {int(row + threadIdx.x % 4 * 2 + vector / kRowVectors),
            int(channel / kLanes + threadIdx.x % kWarpSize / 4 * kRowVectors + vector % kRowVectors)};
  }
  static BRAZE_FN bool is_own(Tile tile, int row) {
    return T.widths > 1 ? u32(row - tile.row) < u32(tile.rows) : row >= tile.row;
  }
  static BRAZE_FN void arrange(f32 (&/*items*/)[1][4]) {}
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
      Layout::arrange(items);
      BRAZE_UNROLL for (int index = 0; index < kVectors; ++index) {
        const auto [row, vector] = place_of_(piece, index);
        f32 values[kLanes];
        BRAZE_LANES(kLanes) values[lane] = Layout::value(items, index, lane);
        if (Layout::is_own(tile_, row) && row < int(end_row(region_, tile_)) && vector < vectors()) {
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
