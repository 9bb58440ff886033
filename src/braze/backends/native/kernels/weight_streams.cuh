// How one warp brings weights in and multiplies them, a unit at a time: one strip of channels by one slice of K.
// Strips past its block's own are not loaded, and their sums mean nothing.
#pragma once

#include "braze/backends/native/kernels/dequantize.cuh"
#include "braze/backends/native/kernels/tensor_core.cuh"

namespace braze {

// The B fragments of a slice, two to each 16 bytes.
template <int kDepth>
struct TokenFragments {
  u32 words[kDepth / 32][4];

  template <class Half>
  BRAZE_FN void multiply(f32 (&sums)[4], const u32 (&a)[4], int step) const {
    mma<Half>(sums, a, words[step / 2][step % 2 * 2], words[step / 2][step % 2 * 2 + 1]);
  }
};

// The scales multiply each group's f32 sums, which is less work than scaling the weights, and rounds none of them.
template <class Region>
class PackedStream {
  using Half = typename Region::Operand;
  using Weights = typename Region::Weights;
  using Zero = typename Weights::Zero;
  using Group = Dequantizer<Half, Weights>;
  static constexpr int kChunks = kSlabDepth / kChunkDepth, kChunkBytes = 4 * chunk_words(Weights::kBits);
  static constexpr int kGroups = ceil_div(kSlabDepth, Weights::kGroup);
  // A group's scales and then its zeros follow the codes, in pieces of 16 bytes that a lane each copies.
  static constexpr int kScalePieces = 2, kZeroPieces = Weights::kZeros == Zeros::kMiddle ? 0 : sizeof(Zero);
  static constexpr int kGroupPieces = kScalePieces + kZeroPieces;

 public:
  static constexpr int kDepth = kSlabDepth;
  static constexpr int kUnitBytes = kChunks * kChunkBytes + kGroups * kGroupPieces * 16;

  BRAZE_FN PackedStream(const Region& region, int first_strip, int strips) {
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
        copy_async_if(exists, to + chunk * kChunkBytes + byte, from + byte);
      }
    }
    const u32 group = u32(slice * kGroups) / u32(ceil_div(Weights::kGroup, kSlabDepth));
    const u32 stride = kZeroPieces == 0 ? kStripChannels * sizeof(Half) : piece_stride_;
    copy_async_if(exists && me() < kGroups * kGroupPieces, to + kChunks * kChunkBytes,
                  piece_ + u64(group * all_strips_) * stride + strip * stride);
  }

  static BRAZE_FN TokenFragments<kDepth> tokens(const Half* slice, int row_stride, int rows) {
    const u32 mine = shared_address(slice + op::min(me() % 8, rows - 1) * row_stride + me() / 8 * 8);
    TokenFragments<kDepth> fragments;
    BRAZE_LANES(kDepth / 32) load_matrices(fragments.words[lane], mine + lane * 32 * sizeof(Half));
    return fragments;
  }

  static BRAZE_FN void multiply(f32 (&sums)[4], const char* unit, const TokenFragments<kDepth>& tokens) {
    // Each chunk at the most is a chain of products of its own, since a chain's length is latency.
    constexpr int kChainSteps = op::min<i64>(Weights::kGroup, kChunkDepth) / 16;
    BRAZE_UNROLL for (int chunk = 0; chunk < kChunks; ++chunk) {
      const auto codes = Group::Codes::at(unit + chunk * kChunkBytes);
      BRAZE_UNROLL for (int first = 0; first < 4; first += kChainSteps) {
        const char* scales =
            unit + kChunks * kChunkBytes + (chunk * kChunkDepth + first * 16) / Weights::kGroup * kGroupPieces * 16;
        const Group group(reinterpret_cast<const Half*>(scales),
                          reinterpret_cast<const Zero*>(scales + kScalePieces * 16));
        f32 chain[4] = {};
        BRAZE_UNROLL for (int step = first; step < first + kChainSteps; ++step) {
          u32 a[4];
          group.centred(a, codes, step);
          tokens.template multiply<Half>(chain, a, chunk * 4 + step);
        }
        BRAZE_LANES(4) sums[lane] += group.scale(lane / 2) * chain[lane];
      }
    }
  }

 private:
  static BRAZE_FN int me() { return threadIdx.x % kWarpSize; }
  BRAZE_FN const char* chunk_at(int slice, int chunk) const {
    return codes_ + (i64(slice) * kChunks + chunk) * all_strips_ * kChunkBytes;
  }

  const char* codes_;
  const char* piece_;
  u32 piece_stride_;  // from one strip to the next
  int all_strips_;
  int strips_;
};

// 16-bit weights with K contiguous. A lane takes eight neighbours along K of each of its channels, and the same eight
// of its token: a sum doesn't mind which of K a fragment holds, so long as both sides agree.
template <class Region>
class DenseStream {
  using Half = typename Region::Operand;

 public:
  static constexpr int kDepth = 64;
  static constexpr int kUnitBytes = kStripChannels * kDepth * sizeof(Half);

  BRAZE_FN DenseStream(const Region& region, int first_strip, int strips)
      : weights_(from(transposed(region.right(0)), first_strip * kStripChannels, 0)),
        channels_(op::min<i64>(region.columns() - first_strip * kStripChannels, strips * kStripChannels)),
        depth_(region.depth()) {}

  BRAZE_FN void start_loading(char* unit, int slice, int strip, bool exists) const {
    BRAZE_LANES(4) {
      const int channel = strip * kStripChannels + me() / 4 * 2 + lane % 2;
      const int k = slice * kDepth + lane / 2 * 32 + me() % 4 * 8;
      copy_async(shared_address(unit) + (lane * kWarpSize + me()) * 16, weights_.at(channel, k),
                 exists && channel < channels_ && k < depth_);
    }
  }

  static BRAZE_FN TokenFragments<kDepth> tokens(const Half* slice, int row_stride, int rows) {
    const Half* mine = slice + op::min(me() / 4, rows - 1) * row_stride + me() % 4 * 8;
    TokenFragments<kDepth> fragments;
    BRAZE_LANES(kDepth / 32) {
      const auto words = *reinterpret_cast<const Words<16>*>(mine + lane * 32);
      memcpy(fragments.words[lane], &words, sizeof words);
    }
    return fragments;
  }

  static BRAZE_FN void multiply(f32 (&sums)[4], const char* unit, const TokenFragments<kDepth>& tokens) {
    const auto* pieces = reinterpret_cast<const Words<16>*>(unit) + me();
    BRAZE_UNROLL for (int half = 0; half < 2; ++half) {
      const Words<16> even = pieces[2 * half * kWarpSize];
      const Words<16> odd = pieces[(2 * half + 1) * kWarpSize];
      BRAZE_LANES(2) {
        const u32 a[] = {even.word[2 * lane], odd.word[2 * lane], even.word[2 * lane + 1], odd.word[2 * lane + 1]};
        tokens.template multiply<Half>(sums, a, 2 * half + lane);
      }
    }
  }

 private:
  static BRAZE_FN int me() { return threadIdx.x % kWarpSize; }

  Matrix<Half> weights_;
  int channels_;
  int depth_;
};

}  // namespace braze
