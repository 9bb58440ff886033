// Packed weights in the GEMV.
#pragma once

#include "braze/backends/native/kernels/gemm/dequantize.cuh"
#include "braze/backends/native/kernels/gemm/gemv.cuh"

namespace braze {

// Zeros and scales are applied to f32 sums, each over a run of K within one group. That is far less work than applying
// them to the weights, and rounds none of those.
template <auto C, class Region>
class GemvPackedLoader {
  using Half = typename Region::Operand;
  using Weights = typename Region::Weights;
  using Zero = typename Weights::Zero;
  using Group = Dequantizer<Half, Weights>;
  static constexpr int kDepth = C.unit().depth;
  static constexpr int kChunks = kDepth / kChunkDepth, kChunkBytes = C.format.code_bytes();
  static constexpr int kRuns = C.format.groups_in(kDepth), kRunSteps = kDepth / 16 / kRuns;
  // A group's scales and then its zeros follow the codes, in pieces of 16 bytes that a lane each copies.
  static constexpr int kScalePieces = C.format.scales_bytes() / 16, kZeroPieces = C.format.zeros_bytes() / 16;
  static constexpr int kGroupPieces = kScalePieces + kZeroPieces;
  static_assert(C.format.template describes<Weights>());

 public:
  BRAZE_FN GemvPackedLoader(const Region& region, int first_strip, int strips) {
    const Weights weights = region.right(0);
    const int piece = me() % kGroupPieces;
    const i64 first = weights.offset_of(me() / kGroupPieces, first_strip * kStripChannels);
    codes_ = reinterpret_cast<const char*>(weights.chunk_at(0, first_strip)) + me() * 16;
    piece_ = piece < kScalePieces ? reinterpret_cast<const char*>(weights.scales + first) + piece * 16
                                  : reinterpret_cast<const char*>(weights.zeros + first) + (piece - kScalePieces) * 16;
    piece_stride_ = kStripChannels * (piece < kScalePieces ? sizeof(Half) : sizeof(Zero));
    all_strips_ = weights.strips;
    strips_ = strips;
  }

  BRAZE_FN void start_loading(char* unit, int slice, int strip, bool exists) const {
    exists &= strip < strips_;
    const u32 to = shared_address(unit) + me() * 16;
    BRAZE_UNROLL for (int chunk = 0; chunk < kChunks; ++chunk) {
      const char* from = chunk_at(slice, chunk) + strip * kChunkBytes;
      BRAZE_UNROLL for (int byte = 0; byte < kChunkBytes; byte += kWarpSize * 16) {
        copies_.start_if(exists, to + chunk * kChunkBytes + byte, from + byte);
      }
    }
    const u32 group = u32(slice * kRuns) / u32(ceil_div(Weights::kGroup, kSlabDepth));
    const u32 stride = kZeroPieces == 0 ? kStripChannels * sizeof(Half) : piece_stride_;
    copies_.start_if(exists && me() < kRuns * kGroupPieces, to + kChunks * kChunkBytes,
                     piece_ + u64(group * all_strips_) * stride + strip * stride);
  }

  // With each run's sum, for the lane's two rows.
  struct Tokens : TokenFragments<kDepth> {
    f32 sums[kRuns][4];
  };

  static BRAZE_FN Tokens tokens(const Half* slice, int row_stride, int rows) {
    Tokens fragments{{slice, row_stride, rows}, {}};
    const u32 one = to_half2<Half>(1, 1);
    const u32 ones[] = {one, one, one, one};
    BRAZE_LANES(kDepth / 16) fragments.template multiply<Half>(fragments.sums[lane / kRunSteps], ones, lane);
    return fragments;
  }

  static BRAZE_FN void multiply(f32 (&sums)[4], const char* unit, const Tokens& tokens) {
    typename Group::Codes codes[kChunks];
    BRAZE_LANES(kChunks) codes[lane] = Group::Codes::at(unit + lane * kChunkBytes);
    BRAZE_UNROLL for (int run = 0; run < kRuns; ++run) {
      const char* scales = unit + kChunks * kChunkBytes + run * kGroupPieces * 16;
      const Group group(reinterpret_cast<const Half*>(scales),
                        reinterpret_cast<const Zero*>(scales + kScalePieces * 16));
      // Two chains of products, since a chain's length is latency.
      f32 chains[2][4] = {};
      BRAZE_UNROLL for (int step = run * kRunSteps; step < (run + 1) * kRunSteps; ++step) {
        u32 a[4];
        Group::kHasBareCodes ? Group::bare(a, codes[step / 4], step % 4) : group.centred(a, codes[step / 4], step % 4);
        tokens.template multiply<Half>(chains[kRunSteps > 4 ? step % 2 : 0], a, step);
      }
      BRAZE_LANES(4) {
        f32 sum = kRunSteps > 4 ? chains[0][lane] + chains[1][lane] : chains[0][lane];
        if constexpr (Group::kHasBareCodes) sum = group.centred_sum(lane / 2, sum, tokens.sums[run][lane % 2]);
        sums[lane] += group.scale(lane / 2) * sum;
      }
    }
  }

 private:
  static BRAZE_FN int me() { return threadIdx.x % kWarpSize; }
  BRAZE_FN const char* chunk_at(int slice, int chunk) const {
    return codes_ + (i64(slice) * kChunks + chunk) * all_strips_ * kChunkBytes;
  }

  StreamingCopies copies_;
  const char* codes_;
  const char* piece_;
  u32 piece_stride_;  // from one strip to the next
  int all_strips_;
  int strips_;
};

template <GemvPackedConfig C, class Region>
BRAZE_FN void skeleton(const Region& region) {
  gemv<GemvPackedLoader, C>(region);
}

}  // namespace braze
