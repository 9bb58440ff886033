// f32 in the Hopper GEMM, as six products of bf16 terms (split_f32.cuh). The weights are wgmma's A operand, split in
// registers. The rows are its N side, and the producers' spare warps split them where TMA has left them.
//
// The tensor cores truncate as they add, which over all of K would shrink a sum by many units in its last place. So
// each stage has sums of its own, the small products first, and the CUDA cores add those up.
#pragma once

#include "braze/backends/native/kernels/gemm/dequantize.cuh"
#include "braze/backends/native/kernels/gemm/packed_stages.cuh"
#include "braze/backends/native/kernels/gemm/split_f32.cuh"

namespace braze {

// A source of weights has load(), which arrives kArrivals times, and read(): a lane's values for the A fragment of
// `step`, in a stage's strip. Lane 4g + t has channels 2g and 2g + 1, as in the packed layout.
template <auto C, class Region>
struct F32Weights {
  static constexpr int kArrivals = 1;
  using Tile = SwizzledTile<C.tiling.m(), 2 * C.depth()>;  // which counts 16-bit elements

  const Region& region;
  u32 start;

  BRAZE_FN void load(const EmptyStage& stage, const TensorMap* maps) const {
    stage.full.arrive_expecting(Tile::kBytes);
    BRAZE_LANES(2) {
      tma_load<1>(start + stage.index * Tile::kBytes + lane * Tile::kPartBytes, maps[WgmmaF32Config::kWeightsMap],
                  stage.full, stage.step * C.depth() + lane * C.kBoxDepth, stage.tile.column,
                  C.right_is_batched ? stage.tile.batch : 0);
    }
  }

  BRAZE_FN void read(f32 (&pairs)[4][2], u32 stage, int strip, int step) const {
    const u32 me = threadIdx.x % kWarpSize;
    BRAZE_LANES(4) {
      const u32 piece = Tile{start + stage * Tile::kBytes}.at(strip * kStripChannels + me / 4 * 2 + lane % 2,
                                                              2 * (step * 16 + lane / 2 * 8 + me % 4 * 2));
      braze::load<2, 2>(pairs[lane], in_smem<f32>(piece + me % 2 * 8));
    }
  }
};

template <auto C, class Region>
requires Region::kHasPackedWeights struct F32Weights<C, Region> {
  using Weights = typename Region::Weights;
  static constexpr int kArrivals = 2, kBits = Weights::kBits;

  const Region& region;
  u32 start;

  BRAZE_FN void load(const EmptyStage& stage, const TensorMap* /*maps*/) const {
    stages().load_codes(stage);
    stages().load_groups(stage);
  }

  BRAZE_FN void read(f32 (&pairs)[4][2], u32 stage, int strip, int step) const {
    const auto codes = LaneCodes<kBits>::at(stages().codes(stage, 0, strip));
    const int group = step * 16 / Weights::kGroup;
    const Weights own{nullptr, stages().scales(stage, group, strip), stages().zeros(stage, group, strip), 1};
    BRAZE_LANES(4) {
      const int channel = threadIdx.x % kWarpSize / 4 * 2 + lane % 2;
      BRAZE_UNROLL for (int k = 0; k < 2; ++k) {
        const f32 code = codes.template value<Weights>(lane % 2, step * 16 + lane / 2 * 8 + k);
        pairs[lane][k] = rounded_product(code - own.zero(0, channel), own.scale(0, channel));
      }
    }
  }

 private:
  BRAZE_FN PackedStages<C, Region> stages() const { return {region, start}; }
};

template <auto C, class Region>
class WgmmaF32Loader {
  static constexpr WgmmaTiling T = C.tiling;
  static constexpr int kSteps = C.depth() / 16, kPlaneBytes = C.plane_bytes(), kLandedStart = C.landed_start();
  static_assert(T.bands == 1 && T.multicast == 1 && C.kPlanes == kSplitTerms);

 public:
  using Layout = RowsAlongN<T, Region>;
  static constexpr int kProducers = 1, kUnroll = 1;
  static constexpr int kConverters = C.kConverters, kArrivals = F32Weights<C, Region>::kArrivals + kConverters;
  static constexpr bool kLanesReadStages = true, kReleasesLate = false, kReadsPastK = false;

  BRAZE_FN WgmmaF32Loader(const Region& region, const TensorMap* maps, u32 ring)
      : region_(region), maps_(maps), ring_(ring), weights_{region, plane_at(T.stages, 0)} {}

  BRAZE_FN void prepare() const {
    BRAZE_LANES(C.is_packed() ? 1 : 2) maps_[lane].prefetch();
    BRAZE_LANES(T.stages) landed(lane).initialize(1);
  }

  BRAZE_FN void produce(const auto& producer) const {
    if (producer.index == 0) {
      producer.fill(
          C.right_is_weight, [&](const EmptyStage& stage) BRAZE_INLINE { weights_.load(stage, maps_); },
          [&](const EmptyStage& stage) BRAZE_INLINE { load_rows(stage); });
    } else {
      producer.fill([&](const EmptyStage& stage) BRAZE_INLINE { split_rows(stage, producer.index - kProducers); });
    }
  }

  static BRAZE_FN void clear(SumsOf<T>& sums) {
    BRAZE_UNROLL for (int eight = 0; eight < T.n / 8; ++eight) BRAZE_LANES(4) sums[0][eight][lane] = 0;
  }

  BRAZE_FN void multiply(SumsOf<T>& sums, const auto& stage, int warp) const {
    u32 terms[kSteps][kSplitTerms][4];
    f32 partial[T.n / 8][4];
    const u64 rows = smem_descriptor(plane_at(stage.index(), 0));
    const auto add_product = [&](int step, int of_weights, int of_rows, bool accumulates = true) BRAZE_INLINE {
      wgmma<bf16, false>(partial, terms[step][of_weights], advanced(rows, of_rows * kPlaneBytes + step * 32),
                         accumulates);
    };
    stage.wait();
    f32 pairs[kSteps][4][2];
    weights_.read(pairs[0], stage.index(), warp, 0);
    BRAZE_UNROLL for (int step = 0; step < kSteps; ++step) {
      if (step + 1 < kSteps) weights_.read(pairs[step + 1], stage.index(), warp, step + 1);
      BRAZE_UNROLL for (int pair = 0; pair < 4; ++pair) {
        const SplitPair split(pairs[step][pair][0], pairs[step][pair][1]);
        BRAZE_LANES(kSplitTerms) terms[step][lane][pair] = split.terms[lane];
      }
      pin(terms[step]);
      wgmma_fence();
      add_product(step, kLowTerm, kHighTerm, step > 0);
      add_product(step, kHighTerm, kLowTerm);
      add_product(step, kMiddleTerm, kMiddleTerm);
      add_product(step, kMiddleTerm, kHighTerm);
      add_product(step, kHighTerm, kMiddleTerm);
      if (step + 1 == kSteps) BRAZE_LANES(kSteps) add_product(lane, kHighTerm, kHighTerm);
      wgmma_commit();
    }
    wgmma_wait<0>();
    pin(partial);
    stage.release();
    BRAZE_UNROLL for (int eight = 0; eight < T.n / 8; ++eight) {
      BRAZE_LANES(4) sums[0][eight][lane] += partial[eight][lane];
    }
  }

 private:
  BRAZE_FN u32 plane_at(u32 stage, int term) const { return ring_ + (stage * kSplitTerms + term) * kPlaneBytes; }
  BRAZE_FN Mbarrier landed(u32 stage) const { return {ring_ + kLandedStart + stage * kMbarrierBytes}; }
  // In the map's box. What lies beyond them reaches only sums that are never stored.
  BRAZE_FN int rows() const { return op::min<i64>(region_.rows(), T.n); }

  // A row's two halves land where its first two terms will be.
  BRAZE_FN void load_rows(const EmptyStage& stage) const {
    landed(stage.index).arrive_expecting(2 * rows() * kSwizzleRowBytes);
    BRAZE_LANES(2) {
      tma_load<1>(plane_at(stage.index, lane), maps_[WgmmaF32Config::kRowsMap], landed(stage.index),
                  stage.step * C.depth() + lane * C.kBoxDepth, Layout::first_row(region_, stage.tile),
                  C.left_is_batched ? stage.tile.batch : 0);
    }
  }

  // A warp takes eight rows at a time, four lanes to each. Rows 5 apart in the swizzle never meet in a bank.
  BRAZE_FN void split_rows(const EmptyStage& stage, int converter) const {
    const u32 me = threadIdx.x % kWarpSize, row = me / 8 ^ me / 4 % 2 * 5;
    landed(stage.index).wait(stage.parity);
    _Pragma("unroll 1") for (int top = converter * 8; top < rows(); top += kConverters * 8) {
      const auto piece_at = [&](int term, u32 piece) BRAZE_INLINE {
        return plane_at(stage.index, term) + (top + row) * kSwizzleRowBytes + (piece ^ row) * 16;
      };
      f32 values[2][8];
      BRAZE_LANES(4)
      load<4, 4>(values[lane / 2] + lane % 2 * 4, in_smem<f32>(piece_at(lane / 2, me % 4 * 2 + lane % 2)));
      __syncwarp();
      BRAZE_UNROLL for (int half = 0; half < 2; ++half) {
        Words<16> pieces[kSplitTerms];
        BRAZE_UNROLL for (int pair = 0; pair < 4; ++pair) {
          const SplitPair split(values[half][2 * pair], values[half][2 * pair + 1]);
          BRAZE_LANES(kSplitTerms) pieces[lane].word[pair] = split.terms[lane];
        }
        BRAZE_LANES(kSplitTerms) * in_smem<Words<16>>(piece_at(lane, half * 4 + me % 4)) = pieces[lane];
      }
    }
    fence_async_proxy();
    __syncwarp();
    if (me == 0) stage.full.arrive();
  }

  const Region& region_;
  const TensorMap* maps_;
  u32 ring_;
  F32Weights<C, Region> weights_;
};

template <WgmmaF32Config C, class Region>
BRAZE_FN void skeleton(const Region& region, const TensorMap* maps) {
  wgmma_gemm<WgmmaF32Loader, C>(region, maps);
}

}  // namespace braze
