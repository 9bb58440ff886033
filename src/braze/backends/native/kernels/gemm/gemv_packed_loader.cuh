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
  static constexpr int kScaleBytes = C.format.scales_bytes(), kZeroBytes = C.format.zeros_bytes();
  static constexpr u32 kGroupSlices = ceil_div(Weights::kGroup, kSlabDepth);
  // A stage has its units' codes, then their groups' scales, and then their zeros.
  static constexpr int kUnits = C.tiling.stage_units(), kScalesStart = kUnits * kChunks * kChunkBytes;
  static constexpr int kZerosStart = kScalesStart + kUnits * kRuns * kScaleBytes;
  // With cp.async, a lane copies each piece of 16 bytes of those.
  static constexpr int kScalePieces = kScaleBytes / 16, kAllScalePieces = kRuns * kScalePieces;
  static constexpr int kZeroPieces = kZeroBytes / 16;
  static_assert(C.format.template describes<Weights>());

 public:
  BRAZE_FN GemvPackedLoader(const Region& region, int first_strip, int strips) {
    const Weights weights = region.right(0);
    const bool has_scales = kZeroPieces == 0 || me() < kAllScalePieces;
    const int pieces = has_scales ? kScalePieces : kZeroPieces, piece = has_scales ? me() : me() - kAllScalePieces;
    const i64 first = weights.offset_of(piece / pieces, first_strip * kStripChannels);
    const void* group = has_scales ? static_cast<const void*>(weights.scales + first) : weights.zeros + first;
    codes_ = reinterpret_cast<const char*>(weights.chunk_at(0, first_strip)) + me() * 16;
    piece_ = static_cast<const char*>(group) + piece % pieces * 16;
    piece_stride_ = pieces * 16;
    all_strips_ = weights.strips;
    strips_ = strips;
  }

  BRAZE_FN void start_loading(u32 unit, int slice, int strip, bool exists) const {
    exists &= strip < strips_;
    const u32 to = unit + me() * 16;
    BRAZE_UNROLL for (int chunk = 0; chunk < kChunks; ++chunk) {
      const char* from = chunk_at(slice, chunk) + strip * kChunkBytes;
      BRAZE_UNROLL for (int byte = 0; byte < kChunkBytes; byte += kWarpSize * 16) {
        copies_.start_if(exists, to + chunk * kChunkBytes + byte, from + byte);
      }
    }
    const u32 group = slice * kRuns / kGroupSlices;
    copies_.start_if(exists && me() < kRuns * (kScalePieces + kZeroPieces), to + kScalesStart,
                     piece_ + u64(group * all_strips_) * piece_stride_ + strip * piece_stride_);
  }

  // Neighbouring blocks' scales and zeros share lines of L2, so they aren't the first to leave it.
  static BRAZE_FN void load_stage(u32 stage, const TensorMap* maps, Mbarrier full, int first_slice, int strip) {
    constexpr int kGroups = C.stage_groups();
    const int first_group = first_slice * kRuns / kGroupSlices;
    full.arrive_expecting(kScalesStart + kGroups * (kScaleBytes + kZeroBytes));
    StreamingCopies().start(stage, maps[0], full, 0, strip, first_slice * kChunks);
    tma_load<1>(stage + kScalesStart, maps[1], full, 0, strip, first_group);
    if constexpr (kZeroBytes > 0) tma_load<1>(stage + kZerosStart, maps[2], full, 0, strip, first_group);
  }

  struct Tokens : TokenFragments<kDepth> {
    f32 sums[kRuns][4] = {};  // of each run, for the lane's two rows
  };

  // The slice's first strip also adds the tokens up, in the gaps of its own chain of products.
  static BRAZE_FN void multiply(f32 (&sums)[4], u32 stage, int slice, Tokens& tokens, bool is_first) {
    const u32 unit = own_unit<C.tiling>();
    const u32 first_group = kGroupSlices > 1 ? slice / kGroupSlices - (slice - unit) / kGroupSlices : unit * kRuns;
    const u32 one = to_half2<Half>(1, 1);
    typename Group::Codes codes[kChunks];
    BRAZE_LANES(kChunks) codes[lane] = Group::Codes::at(in_smem<char>(stage + (unit * kChunks + lane) * kChunkBytes));
    BRAZE_UNROLL for (int run = 0; run < kRuns; ++run) {
      const Group group(in_smem<Half>(stage + kScalesStart + (first_group + run) * kScaleBytes),
                        in_smem<Zero>(stage + kZerosStart + (first_group + run) * kZeroBytes));
      f32 products[4] = {};
      BRAZE_UNROLL for (int step = run * kRunSteps; step < (run + 1) * kRunSteps; ++step) {
        u32 a[4];
        Group::kHasBareCodes ? Group::bare(a, codes[step / 4], step % 4) : group.centred(a, codes[step / 4], step % 4);
        tokens.template multiply<Half>(products, a, step);
        if (is_first) tokens.template multiply<Half>(tokens.sums[run], {one, one, one, one}, step);
      }
      if constexpr (Group::kHasBareCodes) group.centre_sums(products, tokens.sums[run]);
      BRAZE_LANES(4) sums[lane] += group.scale(lane / 2) * products[lane];
    }
  }

  // Puts a lane's two sums in their places among the strip's.
  static BRAZE_FN void write(f32* strip, f32 first, f32 second) {
    const f32 pair[] = {first, second};
    store<2, 2>(strip + me() / 4 * 2, pair);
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
BRAZE_FN void skeleton(const Region& region, const TensorMap* maps = nullptr) {
  gemv<GemvPackedLoader, C>(region, maps);
}

}  // namespace braze
