// The packed weights in the Hopper GEMM's ring. A stage has the codes of each chunk, and then the scales and zeros of
// each group.
#pragma once

#include "braze/backends/native/kernels/gemm/wgmma_gemm.cuh"

namespace braze {

template <auto C, class Region>
struct PackedStages {
  using Weights = typename Region::Weights;
  using Layout = RowsAlongN<C.tiling, Region>;
  static constexpr int kDepth = C.depth(), kChunks = kDepth / kChunkDepth, kGroups = C.format.groups_in(kDepth);
  static constexpr int kStrips = C.tiling.m() / kStripChannels, kStripBytes = C.format.strip_bytes(kDepth);
  static constexpr int kCodeBytes = C.format.code_bytes(), kScaleBytes = C.format.scales_bytes();
  static constexpr int kZeroBytes = C.format.zeros_bytes();
  static_assert(C.format.template describes<Weights>());

  const Region& region;
  u32 start;

  BRAZE_FN const void* codes(u32 stage, int chunk, int strip) const {
    return in_smem<char>(codes_at(stage, chunk) + strip * kCodeBytes);
  }
  BRAZE_FN const auto* scales(u32 stage, int group, int strip) const {
    return in_smem<typename Weights::Scale>(scales_at(stage, group) + strip * kScaleBytes);
  }
  BRAZE_FN const auto* zeros(u32 stage, int group, int strip) const {
    return in_smem<typename Weights::Zero>(zeros_at(stage, group) + strip * kZeroBytes);
  }

  // Each of these arrives at the stage's mbarrier.
  BRAZE_FN void load_codes(const EmptyStage& stage) const {
    const int bytes = strips_of(stage.tile) * kCodeBytes;
    stage.full.arrive_expecting(kChunks * bytes);
    BRAZE_LANES(kChunks) {
      const u32* from = region.right(0).chunk_at(stage.step * kChunks + lane, Layout::first_strip(stage.tile));
      tma_load_bytes(codes_at(stage.index, lane), from, bytes, stage.full);
    }
  }

  BRAZE_FN void load_groups(const EmptyStage& stage) const {
    const Weights weights = region.right(0);
    const int strips = strips_of(stage.tile);
    stage.full.arrive_expecting(kGroups * strips * (kScaleBytes + kZeroBytes));
    BRAZE_LANES(kGroups) {
      const i64 offset =
          weights.offset_of(stage.step * kDepth / u32(Weights::kGroup) + lane, weight_column<Region>(stage.tile));
      tma_load_bytes(scales_at(stage.index, lane), weights.scales + offset, strips * kScaleBytes, stage.full);
      if constexpr (kZeroBytes > 0) {
        tma_load_bytes(zeros_at(stage.index, lane), weights.zeros + offset, strips * kZeroBytes, stage.full);
      }
    }
  }

 private:
  BRAZE_FN u32 codes_at(u32 stage, int chunk) const {
    return start + kStrips * (stage * kStripBytes + chunk * kCodeBytes);
  }
  BRAZE_FN u32 scales_at(u32 stage, int group) const {
    return codes_at(stage, kChunks) + group * kStrips * (kScaleBytes + kZeroBytes);
  }
  BRAZE_FN u32 zeros_at(u32 stage, int group) const { return scales_at(stage, group) + kStrips * kScaleBytes; }

  // Strips past the end aren't loaded. What lies there instead reaches only their own sums.
  BRAZE_FN int strips_of(Tile tile) const {
    return op::min<int>(region.right(0).strips - Layout::first_strip(tile), kStrips);
  }
};

}  // namespace braze
