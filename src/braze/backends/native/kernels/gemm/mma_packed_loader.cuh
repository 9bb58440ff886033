// Packed weights in the mma.sync GEMM. Stages hold codes, scales and zeros. A warp turns them into A fragments in
// registers, and uses each for up to 64 tokens.
#pragma once

#include "braze/backends/native/kernels/gemm/dequantize.cuh"
#include "braze/backends/native/kernels/gemm/mma_gemm.cuh"

namespace braze {

// Copies a block's part of a table that has a row for each kRowDepth of K, and kStripBytes in it for each strip. A
// stage gets a row for each kRunDepth. What is past an edge becomes zeros.
template <MmaTiling T, i64 kRowDepth, int kRunDepth, int kStripBytes>
class StripLoader {
  static constexpr int kThreads = MmaTiling::kThreads;
  static constexpr int kRowPieces = T.channels / kStripChannels * kStripBytes / 16;
  static constexpr int kPieces = T.depth / kRunDepth * kRowPieces;

 public:
  BRAZE_FN StripLoader(const void* table, u32 strips, u32 first_strip)
      : table_(static_cast<const char*>(table)),
        row_bytes_(strips * kStripBytes),
        byte_(first_strip * kStripBytes + threadIdx.x % kRowPieces * 16) {}

  // From `first_k` on, where K has `depth` left.
  BRAZE_FN void start(u32 to, u32 first_k, int depth) const {
    for_each_piece(first_k, [&](int piece, int k, const char* from, bool has_strip)
                                BRAZE_INLINE { cp_async(to + piece * 16, from, has_strip && k < depth); });
  }

  BRAZE_FN void prefetch(u32 first_k, int depth) const {
    for_each_piece(first_k, [&](int piece, int k, const char* from, bool has_strip) BRAZE_INLINE {
      if (has_strip && k < depth && piece % 8 == 0) prefetch_to_l2(from);
    });
  }

 private:
  template <class Body>
  BRAZE_FN void for_each_piece(u32 first_k, const Body& body) const {
    BRAZE_UNROLL for (int first = 0; first < kPieces; first += kThreads) {
      if (first + kThreads > kPieces && first + threadIdx.x >= kPieces) break;
      const int k = (first / kRowPieces + (kRowPieces < kThreads ? threadIdx.x / kRowPieces : 0)) * kRunDepth;
      const u32 byte = byte_ + first % kRowPieces * 16;
      body(first + threadIdx.x, k, table_ + (u64((first_k + k) / u32(kRowDepth)) * row_bytes_ + byte),
           byte < row_bytes_);
    }
  }

  const char* table_;
  u32 row_bytes_;
  u32 byte_;  // this thread's first, in a row
};

template <auto C, class Region>
class MmaPackedLoader {
  using Half = typename Region::Operand;
  using Source = typename Region::Weights;
  using Zero = typename Source::Zero;
  using Group = Dequantizer<Half, Source>;
  static constexpr MmaTiling T = C.tiling;
  static constexpr int kChannels = T.channels, kDepth = T.depth, kRun = C.run_depth();
  static constexpr int kChunkBytes = C.format.code_bytes(), kScalesStart = C.scales_start(),
                       kZerosStart = C.zeros_start();
  static constexpr bool kHasZeros = C.format.zero_bytes > 0;
  static_assert(C.format.template describes<Source>());
  using CodeLoader = StripLoader<T, kChunkDepth, kChunkDepth, kChunkBytes>;
  template <class Element>
  using GroupLoader = StripLoader<T, Source::kGroup, kRun, kStripChannels * sizeof(Element)>;

 public:
  static BRAZE_FN int channel_of(int row) { return row % 8 * 2 + row / 8; }

  BRAZE_FN MmaPackedLoader(const Region& region, i64 batch, i64 first_channel, i64 /*channels*/, i64 first_k)
      : MmaPackedLoader(region.right(batch), first_channel / kStripChannels, first_k) {}

  BRAZE_FN void start_loading(u32 stage, int depth) {
    codes_.start(stage, next_k_, depth);
    scales_.start(stage + kScalesStart, next_k_, depth);
    if constexpr (kHasZeros) zeros_.start(stage + kZerosStart, next_k_, depth);
    next_k_ += kDepth;
  }

  BRAZE_FN void prefetch(int begin, int end) const {
#pragma unroll 1
    for (int k = begin; k < end; k += kDepth) {
      codes_.prefetch(first_k_ + k, end - k);
      scales_.prefetch(first_k_ + k, end - k);
      if constexpr (kHasZeros) zeros_.prefetch(first_k_ + k, end - k);
    }
  }

  class Turn {
    static constexpr int kStrips = T.warp_channels / kStripChannels;

   public:
    BRAZE_FN Turn(const char* stage, int channel, int k) : stage_(stage), place_(k / kRun * kChannels + channel) {
      const int first = (k / kChunkDepth * kChannels + channel) / kStripChannels;
      BRAZE_LANES(kStrips) codes_[lane] = Group::Codes::at(stage + (first + lane) * kChunkBytes);
    }

    BRAZE_FN void fragment(u32 (&a)[4], int tile, int step) {
      if (step * 16 % kRun == 0) {
        const int place = place_ + step * 16 / kRun * kChannels + tile * kStripChannels;
        groups_[tile] = Group(reinterpret_cast<const Half*>(stage_ + kScalesStart) + place,
                              reinterpret_cast<const Zero*>(stage_ + kZerosStart) + place);
      }
      groups_[tile].fragment(a, codes_[tile], step);
    }

   private:
    const char* stage_;
    int place_;  // of the first scale and the first zero
    typename Group::Codes codes_[kStrips];
    Group groups_[kStrips];
  };

 private:
  BRAZE_FN MmaPackedLoader(const Source& source, u32 first_strip, u32 first_k)
      : codes_(source.codes, source.strips, first_strip),
        scales_(source.scales, source.strips, first_strip),
        zeros_(source.zeros, source.strips, first_strip),
        first_k_(first_k),
        next_k_(first_k) {}

  CodeLoader codes_;
  GroupLoader<Half> scales_;
  GroupLoader<Zero> zeros_;
  u32 first_k_;
  u32 next_k_;
};

template <MmaPackedConfig C, class Region>
BRAZE_FN void skeleton(const Region& region) {
  mma_gemm<MmaPackedLoader, C>(region);
}

}  // namespace braze
