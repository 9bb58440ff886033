// Schedules for matmuls of packed weights on mma.sync.
#include <algorithm>

#include "braze/backends/native/few_rows_matmul.h"
#include "braze/backends/native/native.h"
#include "braze/backends/native/packed_bytes.h"
#include "braze/support/arithmetic.h"

namespace braze {
namespace {

// As kernels/mma_packed_matmul.cuh lays a stage out.
int64_t stage_bytes(const WeightFormat& format, int64_t channels, int64_t depth) {
  constexpr int64_t kAlignment = 128;
  const int64_t run = std::min<int64_t>(depth, kSlabDepth);
  const int64_t bytes = channels / kStripChannels * (depth / run) * strip_bytes(format, run);
  return round_up(bytes, kAlignment);
}

double decoding_instructions(const WeightFormat& format, DType dtype) {
  const bool goes_through_f32 = format.bits == 8 && dtype == DType::kBF16;
  return (goes_through_f32 ? 26 : 15) + (format.zeros == Zeros::kFractional ? 4 : 0);
}

}  // namespace

std::vector<Candidate> native_mma_packed_matmuls(const Region& region, const Workload& workload) {
  if (!region.packed() || !suits_packed_kernels(region)) return {};
  const WeightFormat& format = region.packed()->format;
  return mma_matmuls(region, workload, "mma_packed_matmul", [&](int channels, int tokens) -> std::optional<MmaTiling> {
    if (channels < 2 * kStripChannels) return std::nullopt;
    // A warp takes many tokens, so that few warps decode the same weights. At most four share a stage's K.
    const bool is_wide = tokens <= 32 || (channels == 256 && tokens == 128);
    MmaTiling tiling{.channels = channels,
                     .tokens = tokens,
                     .warp_channels = std::min(channels / 2, is_wide ? 64 : 32),
                     .warp_tokens = std::min(tokens, 64),
                     .decoding = decoding_instructions(format, region.matrix_type())};
    tiling.depth = kChunkDepth * tiling.depth_warps();
    tiling.weight_bytes = stage_bytes(format, channels, tiling.depth);
    return tiling;
  });
}

}  // namespace braze
