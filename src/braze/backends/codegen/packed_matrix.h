// A matmul's right operand when it is a quantized weight, for generated code on the GPU and on the CPU alike. It comes
// after the platform's header.
#pragma once

#include "braze/backends/codegen/scalar.h"
#include "braze/support/packed_layout.h"
#include "braze/support/small_float.h"

namespace braze {

template <int kBits>
BRAZE_FN f32 small_float(u32 code) {
  using Form = SmallFloat<kBits>;
  const u32 magnitude = code & (Form::kSign - 1);
  const f32 value = magnitude < Form::kFirstNormal ? f32(magnitude) * Form::kLeast
                                                   : float_of_bits((magnitude << Form::kShift) + Form::kRebias);
  return (code & Form::kSign) != 0 ? -value : value;
}

// kGroupDepth is 16, 32, 64 or a multiple of a slab. With Zeros::kMiddle, `zeros` is null.
template <int kCodeBits, i64 kGroupDepth, Zeros kZeroForm, class ScaleType, class ZeroType, bool kHasFloatCodes = false>
struct PackedMatrix {
  static constexpr int kBits = kCodeBits;
  static constexpr i64 kGroup = kGroupDepth;
  static constexpr Zeros kZeros = kZeroForm;
  static constexpr bool kIsFloat = kHasFloatCodes;
  using Scale = ScaleType;
  using Zero = ZeroType;

  const u32* codes;
  const Scale* scales;
  const Zero* zeros;
  i64 strips;

  BRAZE_FN const u32* chunk_at(i64 chunk, i64 strip) const {
    return codes + (chunk * strips + strip) * chunk_words(kBits);
  }
  // In `scales` and in `zeros`.
  BRAZE_FN i64 offset_of(i64 group, i64 channel) const { return group * strips * kStripChannels + channel; }

  BRAZE_FN f32 scale(i64 group, i64 channel) const { return read(scales + offset_of(group, channel)); }

  BRAZE_FN f32 zero(i64 group, i64 channel) const {
    if constexpr (kZeros == Zeros::kMiddle) {
      return kIsFloat ? 0 : 1 << (kBits - 1);
    } else if constexpr (kZeros == Zeros::kWhole) {
      return f32(zeros[offset_of(group, channel)] & zero_mask(kBits));
    } else {
      return read(zeros + offset_of(group, channel));
    }
  }

  BRAZE_FN u32 code(i64 k, i64 channel) const {
    const CodePlace place = place_of_code(kBits, int(channel % kStripChannels), int(k % kChunkDepth));
    return chunk_at(k / kChunkDepth, channel / kStripChannels)[place.word] >> place.shift & ((1U << kBits) - 1);
  }

  BRAZE_FN f32 value(i64 k, i64 channel) const {
    const f32 steps = kIsFloat ? small_float<kBits>(code(k, channel)) : f32(code(k, channel));
    return (steps - zero(k / kGroup, channel)) * scale(k / kGroup, channel);
  }
};

}  // namespace braze
