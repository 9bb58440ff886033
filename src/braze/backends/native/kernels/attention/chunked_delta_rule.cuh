// The delta rule on the tensor cores, 32 tokens at a time (Yang et al., 2024). A block is one value head of one
// sequence. A warp keeps 16 columns of its state in f32 accumulators, transposed, so that they are also an A operand.
//
// With g the running sum of a chunk's log decays, the changes U that its tokens make to the state S satisfy
//   (I + A) U = rate (V - exp(g) K S),   A[t, s] = rate[t] exp(g[t] - g[s]) k[t] . k[s] for s < t,
// and then the results are exp(g) Q S + M U, with M[t, s] = exp(g[t] - g[s]) q[t] . k[s] for s <= t.
#pragma once

#include "braze/backends/native/kernels/attention/delta_rule.cuh"
#include "braze/backends/native/kernels/attention/mma_products.cuh"

namespace braze {

template <ChunkedDeltaRuleConfig C, class Region>
class ChunkedDeltaRule {
  using Head = DeltaHead<Region>;
  using Half = typename Region::Result;
  static constexpr int kChunk = C.kChunk, kKeys = C.key_size, kValues = C.value_size, kPast = Region::kTaps - 1;
  static constexpr int kThreads = C.launch().threads, kWarps = kThreads / kWarpSize, kValueStride = C.value_stride();
  static constexpr int kSquaresStart = C.squares_start(), kValuesStart = C.values_start();
  static constexpr int kFloatsStart = C.floats_start(), kSystemStride = C.kSystemStride;
  static_assert(kKeys == Head::kKeySize && kValues == Head::kValueSize && C.window_floats == Head::kWindowFloats);
  static_assert(kChunk == kWarpSize && Region::kPageTokens % kChunk == 0);
  using Rows = SwizzledTile<kChunk, kKeys>;
  using Square = SwizzledTile<kChunk, kChunk>;
  using State = f32[kKeys / 8][4];
  using ByToken = f32[kChunk / 8][4];  // the warp's columns, for each token

 public:
  BRAZE_FN ChunkedDeltaRule(const Head& head, char* shared) : head_(head), shared_(shared) {}

  // Chunks end at multiples of their size, and so where pages do.
  BRAZE_FN void run() const {
    const f32* const earlier = head_.earlier_snapshot();
    State state;
    for_each(state,
             [&](f32& x, int key, int column) BRAZE_INLINE { x = earlier ? earlier[key * kValues + column] : 0; });
    for_own_window<kThreads, Head>([&](int i)
                                       BRAZE_INLINE { window()[i] = earlier ? earlier[Head::kStateFloats + i] : 0; });
    pdl_wait();

    for (int first = 0, count = 0; first < head_.tokens; first += count) {
      count = op::min(kChunk - (head_.first_position + first) % kChunk, head_.tokens - first);
      stage(first, count);
      __syncthreads();
      normalize();
      __syncthreads();
      relate_tokens();
      __syncthreads();
      advance(state, first, count);
      if (head_.saves_after(first + count - 1)) {
        f32* const snapshot = head_.snapshot(head_.first_position + first);
        for_each(state, [&](f32& x, int key, int column) BRAZE_INLINE { snapshot[key * kValues + column] = x; });
        for_own_window<kThreads, Head>([&](int i) BRAZE_INLINE { snapshot[Head::kStateFloats + i] = window()[i]; });
      }
      __syncthreads();
    }
  }

 private:
  static BRAZE_FN int me() { return threadIdx.x % kWarpSize; }
  static BRAZE_FN int warp() { return threadIdx.x / kWarpSize; }

  BRAZE_FN Rows queries() const { return {shared_address(shared_)}; }
  BRAZE_FN Rows keys() const { return {queries().base + Rows::kBytes}; }
  BRAZE_FN Square inverse() const { return {queries().base + kSquaresStart}; }  // of I + A
  BRAZE_FN Square mixing() const { return {inverse().base + Square::kBytes}; }  // M
  BRAZE_FN Half* values() const { return reinterpret_cast<Half*>(shared_ + kValuesStart); }
  BRAZE_FN f32* system() const { return reinterpret_cast<f32*>(shared_ + kFloatsStart); }  // A
  BRAZE_FN f32* log_decays() const { return system() + kChunk * kSystemStride; }           // g
  BRAZE_FN f32* rates() const { return log_decays() + kChunk; }
  BRAZE_FN f32* window() const { return rates() + kChunk; }

  static BRAZE_FN Half& at(auto tile, int row, int column) { return in_smem<Half>(tile.at(row, column))[column % 8]; }

  // visit(element, its place along the tiles, its column of the state)
  template <int kTiles>
  static BRAZE_FN void for_each(f32 (&tiles)[kTiles][4], const auto& visit) {
    BRAZE_LANES(4 * kTiles) {
      visit(tiles[lane / 4][lane % 4], lane / 4 * 8 + me() % 4 * 2 + lane % 2,
            warp() * 16 + lane % 4 / 2 * 8 + me() / 4);
    }
  }

  // sums += left right^T, where `right` has a row for each token.
  template <int kTiles>
  static BRAZE_FN void multiply(ByToken& sums, const f32 (&left)[kTiles][4], auto right) {
    BRAZE_UNROLL for (int step = 0; step < kTiles / 2; ++step) {
      u32 a[4];
      as_operand<Half>(a, left, step);
      add_step(sums, a, right, step);
    }
  }

  static BRAZE_FN void add_step(ByToken& sums, const u32 (&a)[4], auto right, int step) {
    BRAZE_UNROLL for (int top = 0; top < kChunk; top += 16) {
      u32 b[4];
      load_keys(b, right, top, step);
      BRAZE_LANES(2) mma<Half>(sums[top / 8 + lane], a, b[2 * lane], b[2 * lane + 1]);
    }
  }

  // The tokens past `count` are zeros, and change nothing.
  BRAZE_FN void stage(int first, int count) const {
    for (int channel = threadIdx.x; channel < Head::kChannels; channel += kThreads) {
      f32 inputs[kChunk];
      f32 past[larger(kPast, 1)];
      BRAZE_LANES(kChunk) inputs[lane] = head_.input(channel, first + op::min(lane, count - 1));
      BRAZE_LANES(kPast) past[lane] = window()[lane * Head::kChannels + channel];
      const auto filter = head_.filter_of(channel);
      const Rows rows = channel < kKeys ? queries() : keys();
      BRAZE_LANES(kChunk) {
        Half& to =
            channel < 2 * kKeys ? at(rows, lane, channel % kKeys) : values()[lane * kValueStride + channel - 2 * kKeys];
        to = narrow<Half>(lane < count ? filter(past, 1, inputs[lane]) : 0);
      }
      BRAZE_LANES(kPast) window()[lane * Head::kChannels + channel] = past[lane];
    }
    if (warp() != kWarps - 1) return;
    constexpr f32 kLeastLogDecay = -100;  // as good as 0, and the sums keep their digits
    const f32 own = me() < count ? op::max(head_.log_decay(first + me()), kLeastLogDecay) : 0;
    log_decays()[me()] = sum_through_lane(own);
    rates()[me()] = me() < count ? head_.rate(first + me()) : 0;
  }

  // Eight lanes to a row.
  BRAZE_FN void normalize() const {
    constexpr int kVectors = ceil_div(kKeys, 64);
    for (int row = threadIdx.x / 8; row < 2 * kChunk; row += kThreads / 8) {
      const Rows rows = row < kChunk ? queries() : keys();
      f32 own[kVectors][8] = {};
      f32 squares = 0;
      BRAZE_UNROLL for (int i = 0, column = me() % 8 * 8; i < kVectors; ++i, column += 64) {
        if (column < kKeys) load<8, 8>(own[i], &at(rows, row % kChunk, column));
        BRAZE_LANES(8) squares += own[i][lane] * own[i][lane];
      }
      const f32 scale = Head::unit_scale(fold_lanes<op::Sum<f32>, 8>(squares));
      BRAZE_UNROLL for (int i = 0, column = me() % 8 * 8; i < kVectors; ++i, column += 64) {
        BRAZE_LANES(8) own[i][lane] *= scale;
        if (column < kKeys) store<8, 8>(&at(rows, row % kChunk, column), own[i]);
      }
    }
  }

  // A and M, 16 rows to a warp.
  BRAZE_FN void relate_tokens() const {
    for (int task = warp(); task < 2 * kChunk / 16; task += kWarps) {
      const bool is_of_keys = task % 2 == 0;
      const int top = task / 2 * 16;
      ByToken products = {};
      BRAZE_UNROLL for (int step = 0; step < kKeys / 16; ++step) {
        u32 a[4];
        load_queries(a, is_of_keys ? keys() : queries(), top, step);
        add_step(products, a, keys(), step);
      }
      for_each(products, [&](f32& product, int earlier, int column) BRAZE_INLINE {
        const int token = top + column % 16;
        const f32 weight = earlier <= token ? product * op::exp(log_decays()[token] - log_decays()[earlier]) : 0;
        if (is_of_keys) {
          system()[token * kSystemStride + earlier] = weight * rates()[token];
        } else {
          at(mixing(), token, earlier) = narrow<Half>(weight);
        }
      });
    }
  }

  // By forward substitution, a column to a lane.
  BRAZE_FN void invert() const {
    f32 column[kChunk];
    BRAZE_UNROLL for (int token = 0; token < kChunk; ++token) {
      column[token] = token == me() ? 1 : 0;
      BRAZE_LANES(token) column[token] -= system()[token * kSystemStride + lane] * column[lane];
      at(inverse(), token, me()) = narrow<Half>(column[token]);
    }
  }

  BRAZE_FN void advance(State& state, int first, int count) const {
    if (warp() == 0) invert();
    ByToken wanted = {};
    ByToken results = {};
    multiply(wanted, state, keys());
    multiply(results, state, queries());
    for_each(wanted, [&](f32& x, int token, int column) BRAZE_INLINE {
      x = rates()[token] * (widen(values()[token * kValueStride + column]) - op::exp(log_decays()[token]) * x);
    });
    for_each(results, [&](f32& x, int token, int) BRAZE_INLINE { x *= op::exp(log_decays()[token]); });
    __syncthreads();

    ByToken changes = {};
    multiply(changes, wanted, inverse());
    multiply(results, changes, mixing());
    for_each(results, [&](f32& x, int token, int column) BRAZE_INLINE {
      if (token < count) head_.write(first + token, column, x);
    });

    const f32 last = log_decays()[kChunk - 1];
    const f32 decay = op::exp(last);
    for_each(state, [&](f32& x, int, int) BRAZE_INLINE { x *= decay; });
    for_each(changes, [&](f32& x, int token, int) BRAZE_INLINE { x *= op::exp(last - log_decays()[token]); });
    BRAZE_UNROLL for (int step = 0; step < kChunk / 16; ++step) {
      u32 a[4];
      as_operand<Half>(a, changes, step);
      BRAZE_UNROLL for (int key = 0; key < kKeys; key += 16) {
        u32 b[4];
        load_values(b, keys(), step * 16, key);
        BRAZE_LANES(2) mma<Half>(state[key / 8 + lane], a, b[2 * lane], b[2 * lane + 1]);
      }
    }
  }

  const Head& head_;
  char* shared_;
};

template <ChunkedDeltaRuleConfig C, class Region>
BRAZE_FN void skeleton(const Region& region) {
  extern __shared__ __align__(128) char shared[];
  const DeltaHead<Region> head(region, blockIdx.x);
  if (head.tokens > 1) return ChunkedDeltaRule<C, Region>(head, shared).run();
  delta_rule_by_token<C.launch().threads>(head);
}

}  // namespace braze
