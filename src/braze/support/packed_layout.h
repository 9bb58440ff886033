// Where a quantized weight's codes lie once they are packed: in the order that tensor cores want them, which mma.sync
// and wgmma agree on. Generated kernels include this file too, so it includes nothing.
//
// The channels come in strips of 16, and K in chunks of 64. Codes are u32[chunks, strips, words], so any run of strips
// is contiguous. Within a strip's chunk, the 32 lanes of a warp take turns with 16 bytes each. Lane 4g + t holds
// channels 2g and 2g + 1, at positions 2t, 2t + 1, 2t + 8 and 2t + 9 of each 16 of K.
//
// Scales and zeros are [groups, channels]. All three are padded to whole strips, and to whole slabs of K.
#pragma once

namespace braze {

constexpr int kStripChannels = 16;
constexpr int kChunkDepth = 64;
constexpr int kSlabDepth = 128;

enum class Zeros : unsigned char {
  kMiddle,     // none are stored: 8, or 128
  kWhole,      // u8, of which only zero_mask counts
  kFractional  // of the scales' type
};

// Of a strip's chunk.
constexpr int chunk_words(int bits) { return kStripChannels * kChunkDepth * bits / 32; }

// One bit more than a code has, since GPTQ's zeros reach 16.
constexpr unsigned zero_mask(int bits) { return bits == 4 ? 0x1F : 0xFF; }

struct CodePlace {
  int word;
  int shift;
};

// Within a strip's chunk. Neighbours along K are 16 bits apart, so that one mask makes them a pair of 16-bit floats.
constexpr CodePlace place_of_code(int bits, int channel, int k) {
  const int lane = channel / 2 * 4 + k % 8 / 2;
  const int pair = k / 8 * 2 + channel % 2;  // among the lane's 16
  const int pairs_per_word = 16 / bits;
  const int word = pair / pairs_per_word;
  return {(word / 4 * 32 + lane) * 4 + word % 4, pair % pairs_per_word * bits + k % 2 * 16};
}

}  // namespace braze
