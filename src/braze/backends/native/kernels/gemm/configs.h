// The configs of the plain GEMM and of the kernel that dequantizes a packed weight, and the sizes of that weight's
// parts.
#pragma once

#include "braze/backends/native/kernels/common/configs.h"
#include "braze/support/packed_layout.h"

namespace braze {

struct PackedFormat {
  int bits;
  long long group;
  int scale_bytes;
  int zero_bytes;  // of each zero point, if any are stored

  // Of one strip: in a chunk, and in a group.
  constexpr int code_bytes() const { return 4 * chunk_words(bits); }
  constexpr int scales_bytes() const { return kStripChannels * scale_bytes; }
  constexpr int zeros_bytes() const { return kStripChannels * zero_bytes; }

  // Over `depth` of K, which is a chunk or a slab.
  constexpr int groups_in(int depth) const { return larger(depth / group, 1); }
  constexpr int strip_bytes(int depth) const {
    return depth / kChunkDepth * code_bytes() + groups_in(depth) * (scales_bytes() + zeros_bytes());
  }

  template <class Weights>
  constexpr bool describes() const {
    return bits == Weights::kBits && group == Weights::kGroup && sizeof(typename Weights::Scale) == scale_bytes &&
           zero_bytes == (Weights::kZeros == Zeros::kMiddle ? 0 : sizeof(typename Weights::Zero));
  }
};
BRAZE_CONFIG(PackedFormat, bits, group, scale_bytes, zero_bytes)

struct PlainGemmConfig {
  static constexpr SkeletonInfo kSkeleton{"plain_matmul", "native/kernels/gemm/plain_gemm.cuh"};
  static constexpr int kThreadSide = 4;
  int tile;  // the side of a block's square

  constexpr LaunchConfig launch() const { return {tile * tile / (kThreadSide * kThreadSide)}; }
};
BRAZE_CONFIG(PlainGemmConfig, tile)

struct StageOperandConfig {
  static constexpr SkeletonInfo kSkeleton{"stage_operand", "native/kernels/gemm/stage_operand.cuh"};
  static constexpr int kTile = 64;
  bool transposes;

  static constexpr LaunchConfig launch() { return {4 * kTile}; }
};
BRAZE_CONFIG(StageOperandConfig, transposes)

struct DequantizeWeightsConfig {
  static constexpr SkeletonInfo kSkeleton{"dequantize_weights", "native/kernels/gemm/dequantize_weights.cuh"};
  static constexpr int kWarps = 4;
  static constexpr int kWarpChunks = 4;
  static constexpr int kBlockChunks = kWarps * kWarpChunks;

  static constexpr LaunchConfig launch() { return {kWarps * kWarpSize}; }
};
BRAZE_CONFIG(DequantizeWeightsConfig)

}  // namespace braze
