// Flash attention with mma.sync. A block takes a band of one head's queries, a warp kBands x 16 of them. K and V stream
// through shared memory kKeys at a time, one tile ahead of the arithmetic. Scores never leave registers.
//
// Head sizes are multiples of 8, padded here with zeros to kDepth and kColumns, multiples of 16.
#pragma once

#include "braze/backends/native/kernels/online_softmax.cuh"
#include "braze/backends/native/kernels/tensor_core.cuh"

namespace braze {

// kRows x kWidth 16-bit floats in shared memory. Rows are padded by 16 bytes, so that the eight rows of a matrix fall
// in different banks.
template <int kRows, int kWidth>
struct PaddedTile {
  static constexpr int kRowBytes = 2 * kWidth + 16;
  static constexpr int kBytes = kRows * kRowBytes;
  u32 base;

  BRAZE_FN u32 at(int row, int column) const { return base + row * kRowBytes + 2 * column; }

  // From the top left of `source`, which has `rows` x `width` elements left.
  template <int kThreads, class Half>
  BRAZE_FN void start_loading(Matrix<Half> source, i64 rows, i64 width) const {
    constexpr int kVectorsPerRow = kWidth / 8;
    const int valid_rows = int(op::min<i64>(rows, kRows));
    BRAZE_UNROLL for (int first = 0; first < kRows * kVectorsPerRow; first += kThreads) {
      const int row = (first + threadIdx.x) / kVectorsPerRow;
      const int column = (first + threadIdx.x) % kVectorsPerRow * 8;
      if (first + kThreads > kRows * kVectorsPerRow && row >= kRows) break;
      const bool exists = row < valid_rows && column < width;
      copy_async(at(row, column), exists ? source.at(row, column) : source.data, exists);
    }
  }
};

template <class Schedule, class Region>
BRAZE_FN void flash_attention(const Region& region) {
  using Half = typename Region::Operand;
  constexpr int kThreads = Schedule::kThreads, kBands = Schedule::kBands, kKeys = Schedule::kKeys;
  constexpr int kDepth = Schedule::kDepth, kColumns = Schedule::kColumns;
  constexpr int kQueries = kThreads / kWarpSize * kBands * 16;
  using QueryTile = PaddedTile<kQueries, kDepth>;
  using KeyTile = PaddedTile<kKeys, kDepth>;
  using ValueTile = PaddedTile<kKeys, kColumns>;
  constexpr int kStageBytes = KeyTile::kBytes + ValueTile::kBytes;
  static_assert(QueryTile::kBytes + 2 * kStageBytes <= Schedule::kSharedBytes);
  static_assert(kThreads / kWarpSize * 16 * (kColumns + 8) * sizeof(f32) <= Schedule::kSharedBytes);

  extern __shared__ __align__(16) char shared[];
  const QueryTile query_tile{shared_address(shared)};
  const auto key_tile = [&](int stage) { return KeyTile{query_tile.base + QueryTile::kBytes + stage * kStageBytes}; };
  const auto value_tile = [&](int stage) { return ValueTile{key_tile(stage).base + KeyTile::kBytes}; };

  // A head's blocks are neighbours, so that they find its K and V in L2.
  const u32 blocks_per_head = ceil_div(region.rows(), kQueries);
  const i64 batch = blockIdx.x / blocks_per_head;
  const i64 top = i64(blockIdx.x % blocks_per_head) * kQueries;
  const int me = threadIdx.x % kWarpSize;
  const int warp_top = threadIdx.x / kWarpSize * kBands * 16;
  const auto k = region.k(batch);
  const auto v = region.v(batch);

  const auto start_loading_keys = [&](i64 first, int stage) BRAZE_INLINE {
    if (first < region.keys()) {
      key_tile(stage).template start_loading<kThreads>(from(k, first, 0), region.keys() - first, region.depth());
      value_tile(stage).template start_loading<kThreads>(from(v, first, 0), region.keys() - first, region.columns());
    }
    commit_copies();
  };
  query_tile.template start_loading<kThreads>(from(region.q(batch), top, 0), region.rows() - top, region.depth());
  commit_copies();
  start_loading_keys(0, 0);
  wait_for_copies<1>();
  __syncthreads();

  u32 queries[kBands][kDepth / 16][4];
  BRAZE_UNROLL for (int band = 0; band < kBands; ++band) {
    BRAZE_UNROLL for (int d = 0; d < kDepth / 16; ++d) {
      load_matrices(queries[band][d], query_tile.at(warp_top + band * 16 + me % 16, d * 16 + me / 16 * 8));
    }
  }

  OnlineSoftmax<Region> softmax[kBands];
  f32 mixed[kBands][kColumns / 8][4] = {};
  int stage = 0;
  for (i64 first = 0; first < region.keys(); first += kKeys, stage ^= 1) {
    // One barrier says both that this tile has arrived and that every warp has left the other.
    wait_for_copies<0>();
    __syncthreads();
    start_loading_keys(first + kKeys, stage ^ 1);

    f32 scores[kBands][kKeys / 8][4] = {};
    BRAZE_UNROLL for (int d = 0; d < kDepth / 16; ++d) {
      BRAZE_UNROLL for (int pair = 0; pair < kKeys / 16; ++pair) {
        u32 keys[4];
        load_matrices(keys, key_tile(stage).at(pair * 16 + me % 8 + me / 16 * 8, d * 16 + me / 8 % 2 * 8));
        BRAZE_UNROLL for (int band = 0; band < kBands; ++band) {
          mma<Half>(scores[band][2 * pair], queries[band][d], keys[0], keys[1]);
          mma<Half>(scores[band][2 * pair + 1], queries[band][d], keys[2], keys[3]);
        }
      }
    }

    BRAZE_UNROLL for (int band = 0; band < kBands; ++band) {
      f32 decay[2];
      softmax[band].score(region, scores[band], batch, top + warp_top + band * 16 + me / 4, first);
      softmax[band].weigh(scores[band], decay);
      softmax[band].scale_rows(mixed[band], decay);
    }

    BRAZE_UNROLL for (int step = 0; step < kKeys / 16; ++step) {
      u32 weights[kBands][4];
      BRAZE_UNROLL for (int band = 0; band < kBands; ++band) as_operand<Half>(weights[band], scores[band], step);
      BRAZE_UNROLL for (int pair = 0; pair < kColumns / 16; ++pair) {
        u32 values[4];
        load_matrices_transposed(values, value_tile(stage).at(step * 16 + me % 16, pair * 16 + me / 16 * 8));
        BRAZE_UNROLL for (int band = 0; band < kBands; ++band) {
          mma<Half>(mixed[band][2 * pair], weights[band], values[0], values[1]);
          mma<Half>(mixed[band][2 * pair + 1], weights[band], values[2], values[3]);
        }
      }
    }
  }

  __syncthreads();  // the tiles' memory now stages the results
  f32* staging = reinterpret_cast<f32*>(shared) + threadIdx.x / kWarpSize * 16 * (kColumns + 8);
  BRAZE_UNROLL for (int band = 0; band < kBands; ++band) {
    softmax[band].normalize(region, mixed[band]);
    finish_rows(region, mixed[band], staging, batch, top + warp_top + band * 16);
  }
}

}  // namespace braze
