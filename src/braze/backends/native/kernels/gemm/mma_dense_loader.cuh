// 16-bit weights, or pairs of FP8 ones, in the mma.sync GEMM.
#pragma once

#include "braze/backends/native/kernels/gemm/mma_gemm.cuh"

namespace braze {

template <auto C, class Region>
class MmaDenseLoader {
  using Half = typename Region::Operand;
  using Tile = SwizzledTile<C.tiling.channels, C.tiling.depth>;

 public:
  // Which of a fragment's 16 channels its row is.
  static BRAZE_FN int channel_of(int row) { return row; }

  // The product has so many `channels` from the first on.
  BRAZE_FN MmaDenseLoader(const Region& region, i64 batch, i64 first_channel, i64 channels, i64 first_k)
      : source_(from(transposed(region.right(batch)), first_channel, first_k)),
        loader_(source_),
        channels_(op::min<i64>(channels, C.tiling.channels)) {}

  // The next step's weights, of which K has `depth` left.
  BRAZE_FN void start_loading(u32 stage, int depth) {
    loader_.start(Tile{stage}, channels_, depth);
    loader_.move_right();
  }

  // Brings the weights from `begin` to `end` along K as far as L2.
  BRAZE_FN void prefetch(int begin, int end) const {
    constexpr int kLine = 128 / sizeof(Half);
    constexpr int kThreadsPerChannel = MmaTiling::kThreads / C.tiling.channels;
    const int channel = threadIdx.x / kThreadsPerChannel;
    if (channel >= channels_) return;
    for (int k = begin + threadIdx.x % kThreadsPerChannel * kLine; k < end; k += kThreadsPerChannel * kLine) {
      prefetch_to_l2(source_.at(channel, k));
    }
  }

  // A warp's weights for a turn, from `channel` and `k` of the stage on.
  struct Turn {
    const char* stage;
    int channel, k;

    // 16 channels x 16 of K. Each tile's steps are asked for in order.
    BRAZE_FN void fragment(u32 (&a)[4], int tile, int step) const {
      ldmatrix(a, Tile{shared_address(stage)}.at(channel + tile * 16 + threadIdx.x % 16,
                                                 k + step * 16 + threadIdx.x % kWarpSize / 16 * 8));
    }
  };

 private:
  Matrix<Half> source_;
  TileLoader<MmaTiling::kThreads, Tile, Half> loader_;
  int channels_;
};

template <MmaDenseConfig C, class Region>
BRAZE_FN void skeleton(const Region& region) {
  mma_gemm<MmaDenseLoader, C>(region);
}

}  // namespace braze
