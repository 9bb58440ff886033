// 16-bit weights, or pairs of FP8 ones, in the Hopper GEMM. One thread loads both operands, and wgmma reads both from
// shared memory.
#pragma once

#include "braze/backends/native/kernels/gemm/wgmma_gemm.cuh"

namespace braze {

template <auto C, class Region>
class WgmmaDenseLoader {
  using Config = WgmmaDenseConfig;
  static constexpr WgmmaTiling T = C.tiling;
  static constexpr int kRows = T.m(), kDepth = C.depth();
  static constexpr int kLeftBytes = C.left_bytes(), kRightBytes = C.right_bytes(), kStageBytes = C.stage_bytes();

 public:
  using Layout = RowsAlongM<T, Region, C.map_shuffles>;
  static constexpr int kProducers = 1, kConverters = 0, kArrivals = 1, kUnroll = T.bands > 2 ? 1 : 2;
  static constexpr bool kLanesReadStages = false, kReleasesLate = true, kReadsPastK = true;

  BRAZE_FN WgmmaDenseLoader(const Region& region, const TensorMap* maps, u32 ring)
      : region_(region), maps_(maps), ring_(ring) {}

  BRAZE_FN void prepare() const {
    maps_[Config::kLeftMap].prefetch();
    maps_[Config::kRightMap].prefetch();
    if (T.groups == 0 && region_.rows() % kRows != 0) maps_[Config::kLastRowsMap].prefetch();
  }

  BRAZE_FN void produce(const auto& producer) const {
    producer.fill(
        C.right_is_weight, [&](const EmptyStage& stage) BRAZE_INLINE { load_right(stage); },
        [&](const EmptyStage& stage) BRAZE_INLINE { load_left(stage); });
  }

  // The first product overwrites them.
  static BRAZE_FN void clear(SumsOf<T>& /*sums*/) {}

  BRAZE_FN void multiply(SumsOf<T>& sums, const auto& stage, u32 warp) const {
    const u64 a = smem_descriptor(left_at(stage.index()) + warp / 4 * T.bands * 64 * kSwizzleRowBytes);
    const u64 b = smem_descriptor(right_at(stage.index()));
    stage.wait();
    wgmma_fence();
    BRAZE_UNROLL for (int k = 0; k < kDepth / 16; ++k) {
      BRAZE_UNROLL for (int band = 0; band < T.bands; ++band) {
        wgmma<typename Region::Operand>(sums[band], advanced(a, band * 64 * kSwizzleRowBytes + k * 32),
                                        advanced(b, k * 32), !stage.is_first || k > 0);
      }
    }
    wgmma_commit();
    wgmma_wait<1>();
    stage.release_previous();
  }

 private:
  BRAZE_FN u32 left_at(u32 stage) const { return ring_ + stage * kStageBytes; }
  BRAZE_FN u32 right_at(u32 stage) const { return left_at(stage) + kLeftBytes; }

  // Rows past the end aren't loaded. What lies there instead reaches only their own sums. A group's last tile may start
  // anywhere, so it has no map of its own.
  BRAZE_FN int rows_of(Tile tile) const {
    return T.groups > 0 ? kRows : op::min<int>(op::max<int>(region_.rows() - tile.row, 0), kRows);
  }

  BRAZE_FN void load_left(const EmptyStage& stage) const {
    const int rows = rows_of(stage.tile);
    if (T.multicast > 1 && rows == 0) return;
    tma_load<1>(left_at(stage.index), maps_[rows < kRows ? Config::kLastRowsMap : Config::kLeftMap], stage.full,
                stage.step * kDepth, stage.tile.row, C.left_is_batched ? stage.tile.batch : 0);
  }

  // It announces the bytes of both.
  BRAZE_FN void load_right(const EmptyStage& stage) const {
    const u32 rank = blockIdx.x % T.multicast;
    const u32 to = right_at(stage.index) + rank * (kRightBytes / T.multicast);
    const int k = stage.step * kDepth, column = weight_column<Region>(stage.tile) + rank * (T.n / T.multicast);
    const TensorMap& map = maps_[Config::kRightMap];
    stage.full.arrive_expecting(kRightBytes + rows_of(stage.tile) * kSwizzleRowBytes);
    if constexpr (C.map_shuffles) {
      tma_load<T.multicast>(to, map, stage.full, k, 0, 0, 0, column / (4 * Region::kLanes));
    } else {
      tma_load<T.multicast>(to, map, stage.full, k, column, C.right_is_batched ? stage.tile.batch : 0);
    }
  }

  const Region& region_;
  const TensorMap* maps_;
  u32 ring_;
};

template <WgmmaDenseConfig C, class Region>
BRAZE_FN void skeleton(const Region& region, const TensorMap* maps) {
  wgmma_gemm<WgmmaDenseLoader, C>(region, maps);
}

}  // namespace braze
