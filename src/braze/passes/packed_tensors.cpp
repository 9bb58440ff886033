#include "braze/passes/packed_tensors.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "braze/support/arithmetic.h"
#include "braze/support/packed_layout.h"
#include "braze/support/parallel.h"

namespace braze {
namespace {

// A strip's chunk with a byte for each code, row-major.
using CodeTile = std::array<uint8_t, size_t{kStripChannels} * kChunkDepth>;

// For each word, from its lowest bits up, where in the tile its codes are.
template <int kBits>
constexpr auto kWordSources = [] {
  std::array<std::array<uint16_t, 32 / kBits>, chunk_words(kBits)> sources{};
  for (int i = 0; i < kStripChannels * kChunkDepth; ++i) {
    const CodePlace place = place_of_code(kBits, i / kChunkDepth, i % kChunkDepth);
    sources[place.word][place.shift / kBits] = static_cast<uint16_t>(i);
  }
  return sources;
}();

CodeTile tile_at(const Tensor& codes, int64_t top, int64_t left, uint8_t padding) {
  const int64_t depth = codes.extents()[1];
  const int64_t height = std::min<int64_t>(kStripChannels, codes.extents()[0] - top);
  const int64_t width = std::min<int64_t>(kChunkDepth, depth - left);
  CodeTile tile;
  tile.fill(padding);
  for (int64_t row = 0; row < height && width > 0; ++row) {
    std::copy_n(codes.data<uint8_t>() + (top + row) * depth + left, width, tile.data() + row * kChunkDepth);
  }
  return tile;
}

template <int kBits>
void pack_strip(const Tensor& codes, int64_t strip, Tensor& packed) {
  for (int64_t chunk = 0; chunk < packed.extents()[0]; ++chunk) {
    const CodeTile tile = tile_at(codes, strip * kStripChannels, chunk * kChunkDepth, 1 << (kBits - 1));
    BRAZE_ASSERT(std::accumulate(tile.begin(), tile.end(), uint8_t{0}, std::bit_or<uint8_t>()) >> kBits == 0);
    uint32_t* next = packed.mutable_data<uint32_t>() + (chunk * packed.extents()[1] + strip) * chunk_words(kBits);
    for (const auto& sources : kWordSources<kBits>) {
      uint32_t word = 0;
#pragma GCC unroll 8
      for (int i = 0; i < 32 / kBits; ++i) word |= uint32_t{tile[sources[i]]} << (i * kBits);
      *next++ = word;
    }
  }
}

}  // namespace

std::optional<int64_t> packed_group(int64_t group, int64_t depth) {
  constexpr int64_t kSmallest = 16;
  if (group >= depth) return round_up(depth, kSlabDepth);
  if (group % kSlabDepth == 0) return group;
  return group % kSmallest == 0 ? std::optional(std::gcd(group, kSlabDepth)) : std::nullopt;
}

ConstantPtr pack_codes(const ConstantPtr& codes, int bits) {
  const int64_t strips = ceil_divide(codes->extents()[0], kStripChannels);
  const Extents extents{round_up(codes->extents()[1], kSlabDepth) / kChunkDepth, strips, chunk_words(bits)};
  const auto produce = [=] {
    const Tensor plain = codes->load();
    Tensor packed(DType::kU32, extents);
    const auto pack = bits == 4 ? pack_strip<4> : pack_strip<8>;
    parallel_for(strips, core_count(), [&](int64_t strip) { pack(plain, strip, packed); });
    return packed;
  };
  return Constant::deferred(DType::kU32, extents, produce, codes->name());
}

ConstantPtr pack_groups(const ConstantPtr& values, int64_t group, int64_t depth) {
  const std::optional<int64_t> packed_size = packed_group(group, depth);
  BRAZE_ASSERT(packed_size.has_value());
  const int64_t channels = values->extents()[0];
  const Extents extents{ceil_divide(round_up(depth, kSlabDepth), *packed_size), round_up(channels, kStripChannels)};
  const auto produce = [=, step = *packed_size] {
    const Tensor plain = values->load();
    Tensor packed(plain.dtype(), extents);
    std::fill_n(packed.mutable_data(), packed.byte_size(), std::byte{0});
    visit_dtype(plain.dtype(), [&]<class T>(T) {
      for (int64_t row = 0; row * step < depth; ++row) {
        const T* from = plain.data<T>() + row * step / group;
        T* to = packed.mutable_data<T>() + row * extents[1];
        for (int64_t channel = 0; channel < channels; ++channel) to[channel] = from[channel * plain.extents()[1]];
      }
    });
    return packed;
  };
  return Constant::deferred(values->dtype(), extents, produce, values->name());
}

}  // namespace braze
