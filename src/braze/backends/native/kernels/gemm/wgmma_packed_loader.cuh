// Packed weights in the Hopper GEMM. They are wgmma's A operand, dequantized in registers while the products before
// them run, and the rows are its N side, so tiles have from 8 to 256 of them.
#pragma once

#include "braze/backends/native/kernels/gemm/dequantize.cuh"
#include "braze/backends/native/kernels/gemm/packed_stages.cuh"

namespace braze {

template <auto C, class Region>
class WgmmaPackedLoader {
  using Half = typename Region::Operand;
  using Weights = typename Region::Weights;
  using Group = Dequantizer<Half, Weights>;
  static constexpr WgmmaTiling T = C.tiling;
  static constexpr int kDepth = C.depth(), kRowsBytes = C.chunk_rows_bytes();
  static_assert(T.multicast == 1 && (!C.scales_sums || C.format.groups_in(kDepth) == 1));

 public:
  using Layout = RowsAlongN<T, Region>;
  static constexpr int kProducers = C.kProducers, kConverters = 0, kArrivals = kProducers, kUnroll = 1;
  static constexpr bool kLanesReadStages = true, kReleasesLate = !C.scales_sums, kReadsPastK = false;

  BRAZE_FN WgmmaPackedLoader(const Region& region, const TensorMap* maps, u32 ring)
      : region_(region), rows_map_(maps[WgmmaPackedConfig::kRowsMap]), ring_(ring) {}

  BRAZE_FN void prepare() const { rows_map_.prefetch(); }

  // Only the rows wait for the launch before this one.
  BRAZE_FN void produce(const auto& producer) const {
    if (producer.index == 0) {
      pdl_wait();
      producer.fill([&](const EmptyStage& stage) BRAZE_INLINE { load_rows(stage); });
    } else if (producer.index == 1) {
      producer.fill([&](const EmptyStage& stage) BRAZE_INLINE { weights().load_codes(stage); });
    } else {
      producer.fill([&](const EmptyStage& stage) BRAZE_INLINE { weights().load_groups(stage); });
    }
  }

  static BRAZE_FN void clear(SumsOf<T>& sums) {
    BRAZE_UNROLL for (int item = 0; item < kItems; ++item) {
      BRAZE_LANES(4) sums[item / (T.n / 8)][item % (T.n / 8)][lane] = 0;
    }
    BRAZE_LANES(T.bands) pin(sums[lane]);
  }

  // Products are issued in batches, which alternate between two sets of registers: one is filled while the other is
  // read. So a stage has an even number of them.
  template <class Stage>
  BRAZE_FN void multiply(SumsOf<T>& sums, const Stage& stage, int warp) const {
    using Band = f32[Stage::kWidth / 8][4];
    constexpr int kBatches = C.chunks * T.bands * 4 / C.batch_steps;
    static_assert(kBatches % 2 == 0);
    stage.wait();
    const u32 at = stage.index();
    u32 fragments[2][C.batch_steps][4];
    typename Group::Codes codes[C.chunks][T.bands];
    Group groups[T.bands];
    SumsOf<T> unscaled;
    BRAZE_UNROLL for (int chunk = 0; chunk < C.chunks; ++chunk) {
      BRAZE_LANES(T.bands) codes[chunk][lane] = Group::Codes::at(weights().codes(at, chunk, warp * T.bands + lane));
    }
    const u64 rows = smem_descriptor(rows_at(at, 0));
    BRAZE_UNROLL for (int batch = 0; batch < kBatches; ++batch) {
      const int band = batch % T.bands;
      const int first = batch / T.bands * C.batch_steps;
      const int strip = warp * T.bands + band;
      BRAZE_LANES(C.batch_steps) {
        const int k = (first + lane) * 16;
        if (k % Weights::kGroup == 0) {
          groups[band] =
              Group(weights().scales(at, k / Weights::kGroup, strip), weights().zeros(at, k / Weights::kGroup, strip));
        }
        u32(&a)[4] = fragments[batch % 2][lane];
        groups[band].centred(a, codes[k / kChunkDepth][band], (first + lane) % 4);
        if constexpr (!C.scales_sums) groups[band].apply_scales(a);
      }
      pin(fragments[batch % 2]);
      wgmma_fence();
      BRAZE_LANES(C.batch_steps) {
        const u32 bytes = (first + lane) / 4 * kRowsBytes + (first + lane) % 4 * 32;
        wgmma<Half, false>(reinterpret_cast<Band&>(C.scales_sums ? unscaled[band] : sums[band]),
                           fragments[batch % 2][lane], advanced(rows, bytes), !C.scales_sums || first + lane > 0);
      }
      wgmma_commit();
      wgmma_wait<1>();
      if (kReleasesLate && batch == 0) stage.release_previous();
    }
    if constexpr (C.scales_sums) {
      wgmma_wait<0>();
      BRAZE_LANES(T.bands) pin(unscaled[lane]);
      stage.release();
      BRAZE_UNROLL for (int item = 0; item < kItems; ++item) {
        const int band = item / (T.n / 8), eight = item % (T.n / 8);
        BRAZE_LANES(4) sums[band][eight][lane] += groups[band].scale(lane / 2) * unscaled[band][eight][lane];
      }
    }
  }

 private:
  static constexpr int kItems = T.warp_items();

  BRAZE_FN u32 rows_at(u32 stage, int chunk) const { return ring_ + (stage * C.chunks + chunk) * kRowsBytes; }
  BRAZE_FN PackedStages<C, Region> weights() const { return {region_, rows_at(T.stages, 0)}; }

  BRAZE_FN void load_rows(const EmptyStage& stage) const {
    stage.full.arrive_expecting(C.chunks * op::min<int>(region_.rows(), stage.tile.rows) * kSwizzleRowBytes);
    BRAZE_LANES(C.chunks) {
      tma_load<1>(rows_at(stage.index, lane), rows_map_, stage.full, stage.step * kDepth + lane * kChunkDepth,
                  Layout::first_row(region_, stage.tile), 0);
    }
  }

  const Region& region_;
  const TensorMap& rows_map_;
  u32 ring_;
};

template <WgmmaPackedConfig C, class Region>
BRAZE_FN void skeleton(const Region& region, const TensorMap* maps) {
  wgmma_gemm<WgmmaPackedLoader, C>(region, maps);
}

}  // namespace braze
