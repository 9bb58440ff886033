// The delta rule, a token at a time. A block is one value head of one sequence, and a thread keeps a column of its
// state in registers. It loads that while the launch before it runs.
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

template <class Head>
BRAZE_FN f32 inverse_norm_by_warp(const f32* vector) {
  f32 squares = 0;
  for (int i = threadIdx.x % kWarpSize; i < Head::kKeySize; i += kWarpSize) squares += vector[i] * vector[i];
  return Head::unit_scale(fold_lanes<op::Sum<f32>, kWarpSize>(squares));
}

template <int kThreads, class Head>
BRAZE_FN void delta_rule_by_token(const Head& head) {
  constexpr int kKeys = Head::kKeySize, kValues = Head::kValueSize;
  static_assert(kThreads >= kValues);
  __shared__ f32 window[larger(Head::kWindowFloats, 1)];
  // Tokens take the two in turn, so one barrier does.
  __shared__ __align__(16) f32 vectors[2][Head::kChannels];
  const int column = threadIdx.x;

  const f32* const earlier = head.earlier_snapshot();
  f32 state[kKeys];
  BRAZE_UNROLL for (int i = 0; i < kKeys; ++i) {
    state[i] = earlier != nullptr && column < kValues ? earlier[i * kValues + column] : 0;
  }
  for_own_window<kThreads, Head>(
      [&](int i) BRAZE_INLINE { window[i] = earlier != nullptr ? earlier[Head::kStateFloats + i] : 0; });

  constexpr int kChannelsEach = ceil_div(Head::kChannels, kThreads);
  const auto channel_at = [](int index) BRAZE_INLINE { return index * kThreads + int(threadIdx.x); };
  typename Head::Filter filters[kChannelsEach];
  BRAZE_LANES(kChannelsEach) filters[lane] = head.filter_of(op::min(channel_at(lane), Head::kChannels - 1));
  pdl_wait();

  for (int token = 0; token < head.tokens; ++token) {
    f32* const query = vectors[token % 2];
    const f32* const key = query + kKeys;
    f32 inputs[kChannelsEach];
    BRAZE_LANES(kChannelsEach) inputs[lane] = head.input(op::min(channel_at(lane), Head::kChannels - 1), token);
    const f32 decay = head.decay(token), rate = head.rate(token);
    BRAZE_LANES(kChannelsEach) {
      const int channel = channel_at(lane);
      if (channel < Head::kChannels) query[channel] = filters[lane](window + channel, Head::kChannels, inputs[lane]);
    }
    __syncthreads();
    const f32 key_scale = inverse_norm_by_warp<Head>(key), query_scale = inverse_norm_by_warp<Head>(query);
    if (column < kValues) {
      // Four chains, since a chain's length is latency.
      f32 recalled[4] = {}, product[4] = {};
      const auto total = [](const f32(&sums)[4]) BRAZE_INLINE { return sums[0] + sums[1] + (sums[2] + sums[3]); };
      BRAZE_UNROLL for (int i = 0; i < kKeys; ++i) recalled[i % 4] += state[i] * key[i];
      const f32 change = (key[kKeys + column] - total(recalled) * decay * key_scale) * rate * key_scale;
      BRAZE_UNROLL for (int i = 0; i < kKeys; ++i) {
        state[i] = state[i] * decay + key[i] * change;
        product[i % 4] += state[i] * query[i];
      }
      head.write(token, column, total(product) * query_scale);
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
