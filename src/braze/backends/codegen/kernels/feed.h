// Turns a step's message into the inputs of `forward`, on the GPU and on the CPU alike. The platform's header comes
// first.
#pragma once

namespace braze {

// For one sequence, by `threads` threads. `history` has each cached token's id where the pages have its keys, so that
// the sampler's penalties follow a sequence through the prefix cache and preemption with no state of their own.
template <class Region>
BRAZE_FN void feed_sequence(const Region& region, i64 sequence, int thread, int threads) {
  constexpr int kPageTokens = Region::kPageTokens;
  const int end = region.cu_seqlens[sequence + 1];
  const int length = region.kv_lengths[sequence];
  const i32* pages = region.lists + region.page_lists[sequence];
  for (int token = region.cu_seqlens[sequence] + thread; token < end; token += threads) {
    const int position = length - (end - token);
    const i32 given = region.new_ids[token];
    const i32 id = given >= 0 ? given : region.sampled[-1 - given];
    region.ids[token] = id;
    region.positions[token] = position;
    region.history[i64(pages[position / kPageTokens]) * kPageTokens + position % kPageTokens] = id;
  }
  const int blocks = (length - 1) / kPageTokens + 1;
  for (int block = thread; block < blocks; block += threads) {
    region.block_table[sequence * region.blocks + block] = pages[block];
    if constexpr (Region::kHasWindow) region.window_table[sequence * region.blocks + block] = pages[blocks + block];
  }
}

}  // namespace braze
