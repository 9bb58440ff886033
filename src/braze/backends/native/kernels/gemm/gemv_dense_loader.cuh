// 16-bit weights, or pairs of FP8 ones, with K contiguous, in the GEMV.
#pragma once

#include "braze/backends/native/kernels/gemm/gemv.cuh"

namespace braze {

// A unit is a swizzled tile with the even channels in its first eight rows, so that a
// lane has two neighbours, as it has of packed weights.
template <auto C, class Region>
class GemvDenseLoader {
  using Half = typename Region::Operand;
  static constexpr int kDepth = C.unit().depth;
  using Tile = SwizzledTile<kStripChannels, kDepth>;

 public:
  BRAZE_FN GemvDenseLoader(const Region& region, int first_strip, int strips)
      : weights_(from(transposed(region.right(0)), first_strip * kStripChannels + me() / 8, me() % 8 * 8)),
        channels_(op::min<i64>(region.columns() * larger(Region::kGroups, 1) - first_strip * kStripChannels,
                               strips * kStripChannels) -
                  me() / 8),
        depth_(region.depth() - me() % 8 * 8) {}

  BRAZE_FN void start_loading(char* unit, int slice, int strip, bool exists) const {
    BRAZE_UNROLL for (int first = 0; first < kStripChannels; first += 4) {
      const int channel = strip * kStripChannels + first;
      const u32 to = Tile{shared_address(unit)}.at(me() / 8 % 2 * 8 + me() / 16 + first / 2, me() % 8 * 8);
      copies_.start(to, weights_.at(channel, slice * kDepth), exists && channel < channels_ && slice * kDepth < depth_);
    }
  }

  static BRAZE_FN TokenFragments<kDepth> tokens(const Half* slice, int row_stride, int rows) {
    return {slice, row_stride, rows};
  }

  static BRAZE_FN void multiply(f32 (&sums)[4], const char* unit, const TokenFragments<kDepth>& tokens) {
    BRAZE_LANES(kDepth / 16) {
      u32 a[4];
      ldmatrix(a, Tile{shared_address(unit)}.at(me() % 16, lane * 16 + me() / 16 * 8));
      tokens.template multiply<Half>(sums, a, lane);
    }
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
BRAZE_FN void skeleton(const Region& region) {
  gemv<GemvDenseLoader, C>(region);
}

}  // namespace braze
