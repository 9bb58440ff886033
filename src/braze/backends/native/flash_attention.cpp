// Configs of flash attention with mma.sync.
#include <algorithm>
#include <array>

#include "braze/backends/native/attention.h"

namespace braze {
namespace {

struct FlashTiling {
  int queries;
  int keys;
  int warps;
};

// The later ones are for heads so large that none of the first kFastTilings fits.
constexpr size_t kFastTilings = 7;
constexpr auto kTilings = std::to_array<FlashTiling>({
    {64, 64, 4},
    {128, 64, 4},
    {128, 64, 8},
    {64, 32, 4},
    {128, 32, 4},
    {128, 32, 8},
    {128, 16, 8},
    {64, 16, 4},
    {32, 16, 2},
    {16, 16, 1},
});

// For fragments and accumulators. f32 has two sums for each score, and two parts of each weight.
int registers_for(const FlashAttentionConfig& config) {
  const AttentionTiles& tiles = config.tiles;
  const int scores = tiles.keys / 2 * (tiles.element_bytes == kFloatBytes ? 3 : 1);
  return config.bands() * ((config.holds_queries ? tiles.depth / 4 : 0) + tiles.columns / 2 + scores);
}

}  // namespace

std::vector<Candidate> flash_attentions(const Region& region, const Workload& workload) {
  constexpr int kMaxRegisters = 190;
  const bool is_f32 = !is_half(region.matrix_type());
  std::vector<Candidate> candidates;
  for (size_t i = 0; i < kTilings.size() && (i < kFastTilings || candidates.empty()); ++i) {
    const auto [queries, keys, warps] = kTilings[i];
    const AttentionTiles tiles = attention_tiles(region, queries, keys, 16, 256);
    if (!is_f32 && keys < 64 && tiles.depth <= 128 && tiles.columns <= 128) continue;
    if (keys < 32 && i < kFastTilings && tiles.value_bytes() < 10'000) continue;  // wider ones fit
    const FlashAttentionConfig config{tiles, warps, !is_f32 && tiles.depth <= 128};
    const int64_t room = workload.target.shared_memory_bytes + kBlockOverheadBytes;
    const int64_t fitting = room / (config.launch().smem_bytes + kBlockOverheadBytes);
    if (fitting == 0 || registers_for(config) > kMaxRegisters) continue;

    // Eight warps keep an SM's tensor cores busy. A K or V fragment is loaded once for all of a warp's bands. f32 takes
    // three products at half the rate.
    const auto blocks = static_cast<int>(std::min<int64_t>(fitting, std::max(8 / warps, 1)));
    const double fill = (blocks * warps + 4) / 12.0;
    const double peak = workload.target.has_wgmma ? 0.55 : 1;  // mma.sync's, of wgmma's
    // Each step costs a barrier and a rescaling, however few keys it has.
    const double narrowness = std::max((1 + 12.0 / (config.bands() * keys)) / (1 + 12.0 / 64), 1.0);
    const double share = peak * fill * (config.bands() > 1 ? 0.62 : 0.52) / (is_f32 ? 5 : 1) / narrowness;
    KernelWriter writer(region);
    candidates.push_back(tiled_attention(writer, workload, config, tiles, fmt::format("{} warps", warps), {},
                                         {share, blocks, (warps + 4) / 12.0 / fill, 2}));
  }
  return candidates;
}

}  // namespace braze
