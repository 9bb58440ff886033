// 16-bit weights, or pairs of FP8 ones, with K contiguous, in the GEMV.
#pragma once

#include "braze/backends/native/kernels/gemm/gemv.cuh"

namespace braze {

// A unit is a swizzled tile.
template <auto C, class Region>
class GemvDenseLoader {
  using Half = typename Region::Operand;
  static constexpr int kDepth = C.unit().depth;
  using Tile = SwizzledTile<kStripChannels, kDepth>;

 public:
  struct Tokens : TokenFragments<kDepth> {};

  BRAZE_FN GemvDenseLoader(const Region& region, int first_strip, int strips)
      : weights_(from(transposed(region.right(0)), first_strip * kStripChannels + me() / 8, me() % 8 * 8)),
        channels_(op::min<i64>(region.columns() * larger(Region::kGroups, 1) - first_strip * kStripChannels,
                               strips * kStripChannels) -
                  me() / 8),
        depth_(region.depth() - me() % 8 * 8) {}

  BRAZE_FN void start_loading(u32 unit, int slice, int strip, bool exists) const {
    BRAZE_UNROLL for (int first = 0; first < kStripChannels; first += 4) {
      const int channel = strip * kStripChannels + first;
      const u32 to = Tile{unit}.at(first + me() / 8, me() % 8 * 8);
      copies_.start(to, weights_.at(channel, slice * kDepth), exists && channel < channels_ && slice * kDepth < depth_);
    }
  }

  static BRAZE_FN void load_stage(u32 stage, const TensorMap* maps, Mbarrier full, int first_slice, int strip) {
    full.arrive_expecting(C.tiling.warps * Tile::kBytes);
    StreamingCopies().start(stage, maps[0], full, 0, strip * kStripChannels, first_slice);
  }

  static BRAZE_FN void multiply(f32 (&sums)[4], u32 stage, int /*slice*/, const Tokens& tokens, bool /*is_first*/) {
    const Tile unit{stage + own_unit<C.tiling>() * Tile::kBytes};
    BRAZE_LANES(kDepth / 16) {
      u32 a[4];
      ldmatrix(a, unit.at(me() % 16, lane * 16 + me() / 16 * 8));
      tokens.template multiply<Half>(sums, a, lane);
    }
  }

  // Puts a lane's two sums in their places among the strip's.
  static BRAZE_FN void write(f32* strip, f32 first, f32 second) {
    strip[me() / 4] = first;
    strip[me() / 4 + 8] = second;
  }

 private:
  static BRAZE_FN int me() { return threadIdx.x % kWarpSize; }

  // All three are from this lane's first element on.
  Matrix<Half> weights_;
  int channels_;
  int depth_;
  StreamingCopies copies_;
};

template <GemvDenseConfig C, class Region>
BRAZE_FN void skeleton(const Region& region, const TensorMap* maps = nullptr) {
  gemv<GemvDenseLoader, C>(region, maps);
}

}  // namespace braze
