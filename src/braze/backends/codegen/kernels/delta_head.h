// One value head of one sequence, as the delta rule's kernels on the CPU and the GPU see it. graph.h's DeltaRuleOp has
// the maths. The platform's header comes first.
#pragma once

namespace braze {

// Its channels are those of its query, its key and its value. Whatever is read from a length or a table is clamped.
template <class Region>
struct DeltaHead {
  static constexpr int kKeySize = Region::kKeySize;
  static constexpr int kValueSize = Region::kValueSize;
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

  // Moves the channel's window on by a token.
  BRAZE_FN f32 convolved(f32* window, int channel, int token) const {
    constexpr int kKeys = Region::kKeyHeads * kKeySize;
    const int column =
        channel < 2 * kKeySize
            ? channel / kKeySize * kKeys + head / (Region::kHeads / Region::kKeyHeads) * kKeySize + channel % kKeySize
            : 2 * kKeys + head * kValueSize + channel - 2 * kKeySize;
    const f32* taps = region.taps() + column * Region::kTaps;
    f32 later = read(region.mixed() + i64(start + token) * (2 * kKeys + Region::kHeads * kValueSize) + column);
    f32 sum = later * taps[Region::kTaps - 1];
    for (int tap = Region::kTaps - 2; tap >= 0; --tap) {
      const f32 earlier = window[tap * kChannels + channel];
      window[tap * kChannels + channel] = later;
      sum += earlier * taps[tap];
      later = earlier;
    }
    return sum / (1 + op::exp(-sum));
  }

  // What makes a query or a key a unit vector.
  static BRAZE_FN f32 inverse_norm(const f32* vector) {
    f32 squares = 0;
    for (int i = 0; i < kKeySize; ++i) squares += vector[i] * vector[i];
    return inverse_root(squares + 1e-6F);
  }

  BRAZE_FN i64 row(int token) const { return i64(start + token) * Region::kHeads + head; }
  BRAZE_FN f32 decay(int token) const { return op::exp(read(region.log_decays() + row(token))); }
  BRAZE_FN f32 rate(int token) const { return read(region.rates() + row(token)); }
  BRAZE_FN void write(int token, int column, f32 product) const {
    region.result()[row(token) * kValueSize + column] =
        narrow<typename Region::Result>(product * inverse_root(f32(kKeySize)));
  }
};

}  // namespace braze
