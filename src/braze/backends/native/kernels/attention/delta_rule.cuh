// The delta rule, a token at a time. A block is one value head of one sequence, and a thread keeps a column of its
// state in registers.
#pragma once

#include "braze/backends/native/kernels/attention/configs.h"
#include "braze/backends/native/kernels/common/platform.cuh"
// After the platform.
#include "braze/backends/codegen/kernels/delta_head.h"

namespace braze {

// A channel's part of the window is always one thread's.
template <int kThreads, class Head>
BRAZE_FN void for_own_window(const auto& visit) {
  for (int channel = threadIdx.x; channel < Head::kChannels; channel += kThreads) {
    for (int i = channel; i < Head::kWindowFloats; i += Head::kChannels) visit(i);
  }
}

template <int kThreads, class Head>
BRAZE_FN void delta_rule_by_token(const Head& head) {
  constexpr int kKeys = Head::kKeySize, kValues = Head::kValueSize;
  static_assert(kThreads >= kValues);
  __shared__ f32 window[larger(Head::kWindowFloats, 1)];
  // Tokens take the two in turn, so one barrier does.
  __shared__ f32 vectors[2][Head::kChannels];
  const int column = threadIdx.x;

  const f32* const earlier = head.earlier_snapshot();
  f32 state[kKeys];
  BRAZE_UNROLL for (int i = 0; i < kKeys; ++i) {
    state[i] = earlier != nullptr && column < kValues ? earlier[i * kValues + column] : 0;
  }
  for_own_window<kThreads, Head>(
      [&](int i) BRAZE_INLINE { window[i] = earlier != nullptr ? earlier[Head::kStateFloats + i] : 0; });

  for (int token = 0; token < head.tokens; ++token) {
    f32* const query = vectors[token % 2];
    const f32* const key = query + kKeys;
    for (int channel = threadIdx.x; channel < Head::kChannels; channel += kThreads) {
      query[channel] = head.convolved(window, channel, token);
    }
    __syncthreads();
    if (column < kValues) {
      const f32 key_scale = Head::inverse_norm(key);
      const f32 decay = head.decay(token);
      f32 recalled = 0;
      BRAZE_UNROLL for (int i = 0; i < kKeys; ++i) recalled += state[i] * key[i];
      const f32 change = (key[kKeys + column] - recalled * decay * key_scale) * head.rate(token) * key_scale;
      f32 product = 0;
      BRAZE_UNROLL for (int i = 0; i < kKeys; ++i) {
        state[i] = state[i] * decay + key[i] * change;
        product += state[i] * query[i];
      }
      head.write(token, column, product * Head::inverse_norm(query));
    }
    if (!head.saves_after(token)) continue;
    f32* const snapshot = head.snapshot(head.first_position + token);
    if (column < kValues) {
      BRAZE_UNROLL for (int i = 0; i < kKeys; ++i) snapshot[i * kValues + column] = state[i];
    }
    for_own_window<kThreads, Head>([&](int i) BRAZE_INLINE { snapshot[Head::kStateFloats + i] = window[i]; });
  }
}

template <DeltaRuleConfig C, class Region>
BRAZE_FN void skeleton(const Region& region) {
  delta_rule_by_token<C.threads>(DeltaHead<Region>(region, blockIdx.x));
}

}  // namespace braze
