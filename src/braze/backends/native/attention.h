// What the candidates of attention's kernels share.
#pragma once

#include "braze/backends/native/kernels/attention/configs.h"
#include "braze/backends/native/native.h"

namespace braze {

// Tiles of the region's head sizes. A tile's columns are a multiple of `column_step`, and at most `most_columns`.
AttentionTiles attention_tiles(const Region& region, int queries, int keys, int column_step, int most_columns);

// How fast a tensor-core kernel gets through its tiles.
struct TilePace {
  double tensor_share;  // of the tensor cores' 16-bit peak, in the main loop of a full SM
  int blocks_per_sm;    // that make it full
  double lone_share;    // of that rate, which a block reaches with the SM to itself
  double tile_us;       // that starting and ending a tile cost a block
};

// `writer` has what only this kernel needs, and `call` all but its blocks.
Candidate tiled_attention(KernelWriter& writer, const Workload& workload, const NativeConfig& config,
                          const AttentionTiles& tiles, const std::string& variant, KernelCall call,
                          const TilePace& pace);

// These need head sizes and strides that are multiples of 8.
std::vector<Candidate> flash_attentions(const Region& region, const Workload& workload);
std::vector<Candidate> wgmma_attentions(const Region& region, const Workload& workload);

// Of a paged region. The two below need it.
bool suits_decode_attention(const Region& region);
// The launches for the sequences that have one token in the step. With `is_crowded`, only those for hundreds of them.
std::vector<Candidate> decode_attentions(const Region& region, const Workload& workload, bool is_crowded);
// The launch for those that have a few, as one with a draft has. None in a step so long that it gains little.
std::optional<PlannedLaunch> draft_attention(const Region& region, const Workload& workload);

}  // namespace braze
