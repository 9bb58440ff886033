// One value head of one sequence, as the delta rule's kernels on the CPU and the GPU see it. graph.h's DeltaRuleOp has
// the maths. The platform's header comes first.
#pragma once

namespace braze {

// Its channels are those of its query, its key and its value. Whatever is read from a length or a table is clamped.
template <class Region>
struct DeltaHead {
  static constexpr int kKeySize = Region::kKeySize;
  static constexpr int kValueSize = Region::kValueSize;
  static constexpr int kAllKeys = Region::kKeyHeads * kKeySize;
  static constexpr int kChannels = 2 * kKeySize + kValueSize;
  // A snapshot is the state [key, value], and then the convolution's last inputs [token, channel].
  static constexpr int kStateFloats = kKeySize * kValueSize;
  static constexpr int kWindowFloats = (Region::kTaps - 1) * kChannels;

  const Region& region;
  int sequence;
  int head;
  int start;  // among the step's tokens
  int tokens;
  int first_position;

  BRAZE_FN DeltaHead(const Region& whole, i64 task)
      : region(whole), sequence(int(task / Region::kHeads)), head(int(task % Region::kHeads)) {
    const int most = int(op::min<i64>(region.tokens(), region.blocks() * Region::kPageTokens));
    start = op::min<int>(op::max(region.cu_seqlens()[sequence], 0), int(region.tokens()));
    tokens = op::min(op::max(op::min<int>(region.cu_seqlens()[sequence + 1], int(region.tokens())) - start, 0), most);
    first_position =
        op::max(op::min<int>(region.kv_lengths()[sequence], int(region.blocks() * Region::kPageTokens)) - tokens, 0);
  }

  // Of the page that has this position.
  BRAZE_FN f32* snapshot(int position) const {
    const u32 page = u32(region.block_table()[sequence * region.blocks() + position / Region::kPageTokens]);
    return region.snapshots() +
           (op::min<i64>(page, region.pages() - 1) * Region::kHeads + head) * (kStateFloats + kWindowFloats);
  }
  BRAZE_FN bool saves_after(int token) const {
    return token + 1 == tokens || (first_position + token + 1) % Region::kPageTokens == 0;
  }

  // Null at a sequence's start.
  BRAZE_FN const f32* earlier_snapshot() const { return first_position > 0 ? snapshot(first_position - 1) : nullptr; }

  // One channel's convolution, and then SiLU.
  struct Filter {
    // It moves the window, whose inputs are `stride` apart, on by a token.
    BRAZE_FN f32 operator()(f32* window, int stride, f32 later) const {
      f32 sum = later * taps[Region::kTaps - 1];
      BRAZE_UNROLL for (int tap = Region::kTaps - 2; tap >= 0; --tap) {
        const f32 earlier = window[tap * stride];
        window[tap * stride] = later;
        sum += earlier * taps[tap];
        later = earlier;
      }
      return sum / (1 + op::exp(-sum));
    }

    f32 taps[Region::kTaps];
  };

  BRAZE_FN int column_of(int channel) const {
    return channel < 2 * kKeySize ? channel / kKeySize * kAllKeys +
                                        head / (Region::kHeads / Region::kKeyHeads) * kKeySize + channel % kKeySize
                                  : 2 * kAllKeys + head * kValueSize + channel - 2 * kKeySize;
  }
  BRAZE_FN Filter filter_of(int channel) const {
    Filter filter;
    BRAZE_LANES(Region::kTaps) filter.taps[lane] = region.taps()[column_of(channel) * Region::kTaps + lane];
    return filter;
  }
  BRAZE_FN f32 input(int channel, int token) const {
    return read(region.mixed() + i64(start + token) * (2 * kAllKeys + Region::kHeads * kValueSize) +
                column_of(channel));
  }
  BRAZE_FN f32 convolved(f32* window, int channel, int token) const {
    return filter_of(channel)(window + channel, kChannels, input(channel, token));
  }

  // What makes a query or a key a unit vector.
  static BRAZE_FN f32 unit_scale(f32 sum_of_squares) { return inverse_root(sum_of_squares + 1e-6F); }
  static BRAZE_FN f32 inverse_norm(const f32* vector) {
    f32 squares = 0;
    for (int i = 0; i < kKeySize; ++i) squares += vector[i] * vector[i];
    return unit_scale(squares);
  }

  BRAZE_FN i64 row(int token) const { return i64(start + token) * Region::kHeads + head; }
  BRAZE_FN f32 log_decay(int token) const { return read(region.log_decays() + row(token)); }
  BRAZE_FN f32 decay(int token) const { return op::exp(log_decay(token)); }
  BRAZE_FN f32 rate(int token) const { return read(region.rates() + row(token)); }
  BRAZE_FN void write(int token, int column, f32 product) const {
    region.result()[row(token) * kValueSize + column] =
        narrow<typename Region::Result>(product * inverse_root(f32(kKeySize)));
  }
};

}  // namespace braze
