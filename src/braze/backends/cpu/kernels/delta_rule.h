// A task is one value head of one sequence, a token at a time.
#pragma once

#include "braze/backends/cpu/kernels/vectors.h"

// This needs the platform first.
#include "braze/backends/codegen/kernels/delta_head.h"

namespace braze {

template <class Head>
BRAZE_FN void advance(const Head& head, int token, f32* __restrict state, const f32* __restrict channels) {
  constexpr int kValues = Head::kValueSize;
  const f32* query = channels;
  const f32* key = channels + Head::kKeySize;
  const f32 key_scale = Head::inverse_norm(key);
  const f32 decay = head.decay(token);
  const f32 rate = head.rate(token);
  f32 change[kValues] = {};
  for (int i = 0; i < Head::kKeySize; ++i) {
    for (int j = 0; j < kValues; ++j) change[j] += state[i * kValues + j] * key[i];
  }
  for (int j = 0; j < kValues; ++j) {
    change[j] = (key[Head::kKeySize + j] - change[j] * decay * key_scale) * rate * key_scale;
  }
  f32 products[kValues] = {};
  for (int i = 0; i < Head::kKeySize; ++i) {
    for (int j = 0; j < kValues; ++j) {
      state[i * kValues + j] = state[i * kValues + j] * decay + key[i] * change[j];
      products[j] += state[i * kValues + j] * query[i];
    }
  }
  const f32 query_scale = Head::inverse_norm(query);
  for (int j = 0; j < kValues; ++j) head.write(token, j, products[j] * query_scale);
}

template <CpuDeltaRuleConfig C, class Region>
BRAZE_FN void skeleton(const Region region, Task task) {
  using Head = DeltaHead<Region>;
  constexpr int kFloats = Head::kStateFloats + Head::kWindowFloats;
  const Head head(region, task.index);
  f32* const state = task.take_scratch<f32>(kFloats);
  if (head.first_position == 0) {
    __builtin_memset(state, 0, kFloats * sizeof(f32));
  } else {
    __builtin_memcpy(state, head.snapshot(head.first_position - 1), kFloats * sizeof(f32));
  }
  for (int token = 0; token < head.tokens; ++token) {
    f32 channels[Head::kChannels];
    for (int i = 0; i < Head::kChannels; ++i) channels[i] = head.convolved(state + Head::kStateFloats, i, token);
    const auto work = [&]() BRAZE_INLINE { advance(head, token, state, channels); };
    if (!try_wide_vectors(work)) work();
    if (head.saves_after(token))
      __builtin_memcpy(head.snapshot(head.first_position + token), state, kFloats * sizeof(f32));
  }
}

}  // namespace braze
