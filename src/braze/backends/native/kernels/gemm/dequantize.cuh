// From packed codes to the A fragments of mma.sync and wgmma, in registers. Lane 4g + t has channels 2g and 2g + 1 of
// its strip, which the instructions see as rows g and g + 8.
#pragma once

#include "braze/backends/native/kernels/common/platform.cuh"

namespace braze {

constexpr u32 kPowerInF32 = 0x4B000000;  // 2^23

// A lane's share of a strip's chunk: four fragments.
template <int kBits>
struct LaneCodes {
  Words<16> pieces[kBits / 4];

  // `chunk` is the strip's, in global or shared memory.
  static BRAZE_FN LaneCodes at(const void* chunk) {
    LaneCodes codes;
    BRAZE_LANES(kBits / 4) {
      codes.pieces[lane] = static_cast<const Words<16>*>(chunk)[lane * kWarpSize + threadIdx.x % kWarpSize];
    }
    return codes;
  }

  BRAZE_FN u32 word(int index) const { return pieces[index / 4].word[index % 4]; }

  // The lane's code in the place where lane 0 has this channel and k.
  template <class Weights>
  BRAZE_FN f32 value(int channel, int k) const {
    const CodePlace place = place_of_code(kBits, channel, k);
    const u32 code = pieces[place.word / (4 * kWarpSize)].word[place.word % 4] >> place.shift & ((1U << kBits) - 1);
    return Weights::kIsFloat ? small_float<kBits>(code) : float_of_bits(kPowerInF32 | code) - 0x1p23F;
  }
};

// One group of a lane's two channels. A code is laid into the mantissa of a power of two whose last place is worth 1,
// and one exact subtraction removes both that and a whole zero point.
template <class Half, class Weights>
class Dequantizer {
  static constexpr bool kIsF16 = kSame<Half, f16>;
  static constexpr int kBits = Weights::kBits;
  // bf16's mantissa is a bit too short for a byte.
  static constexpr bool kGoesThroughF32 = !kIsF16 && kBits == 8;
  static constexpr u32 kBoth = 0x00010001;
  static_assert(kSame<Half, typename Weights::Scale>);

 public:
  using Codes = LaneCodes<kBits>;

  Dequantizer() = default;

  // These point at the group's first channel of the strip, in global or shared memory.
  BRAZE_FN Dequantizer(const Half* scales, const typename Weights::Zero* zeros) {
    const int pair = threadIdx.x % kWarpSize / 4;
    scales_ = reinterpret_cast<const u32*>(scales)[pair];
    u32 stored = 0;
    if constexpr (Weights::kZeros == Zeros::kWhole) stored = reinterpret_cast<const u16*>(zeros)[pair];
    if constexpr (Weights::kZeros == Zeros::kFractional) stored = reinterpret_cast<const u32*>(zeros)[pair];
    constexpr u32 kMask = zero_mask(kBits);
    const u32 wholes = Weights::kZeros == Zeros::kMiddle ? 0x0101 << (kBits - 1) : stored & kMask * 0x0101;
    BRAZE_UNROLL for (int odd = 0; odd < 2; ++odd) {
      const u32 zero = Weights::kZeros == Zeros::kMiddle  ? 1 << (kBits - 1)
                       : Weights::kZeros == Zeros::kWhole ? stored >> 8 * odd & kMask
                                                          : 0;
      minus_zero_[odd] = kGoesThroughF32 ? kPowerInF32 + zero : (0x8000 + power(odd) + (zero << place(odd))) * kBoth;
      minus_fraction_[odd] = twice(stored, odd) ^ 0x8000 * kBoth;
      zero_[odd] = Weights::kZeros == Zeros::kFractional
                       ? widen(Half{u16(stored >> 16 * odd)})
                       : float_of_bits(__byte_perm(wholes, kPowerInF32, 0x7440 + odd)) - 0x1p23F;
    }
  }

  // code - zero, for 16 of K: `step` is 0 to 3. It is exact unless the zero is fractional.
  BRAZE_FN void centred(u32 (&a)[4], const Codes& codes, int step) const {
    BRAZE_LANES(4) {
      const int odd = lane % 2;
      if constexpr (Weights::kIsFloat) {
        a[lane] = widened(kBits == 4 ? codes.word(step) >> 4 * lane : codes.word(2 * step + lane / 2) >> 8 * odd);
      } else if constexpr (kBits == 4) {
        const u32 word = codes.word(step) >> (4 * lane - place(odd));
        a[lane] = add(mask_into(word, (0xF << place(odd)) * kBoth, power(odd) * kBoth), minus_zero_[odd]);
      } else if constexpr (kIsF16) {
        a[lane] = add(__byte_perm(codes.word(2 * step + lane / 2), power(0), 0x5250 + odd * 0x0101), minus_zero_[odd]);
      } else {
        const auto byte = [&](int index) BRAZE_INLINE {
          return float_of_bits(__byte_perm(codes.word(2 * step + lane / 2), kPowerInF32, 0x7440 + index)) -
                 float_of_bits(minus_zero_[odd]);
        };
        a[lane] = to_half2<Half>(byte(odd), byte(2 + odd));
      }
      if constexpr (Weights::kZeros == Zeros::kFractional) a[lane] = add(a[lane], minus_fraction_[odd]);
    }
  }

  // The codes with no arithmetic at all: subnormals in f16, and 128 more in bf16. In f16 an even channel takes the
  // whole byte, the odd one's nibble too, which saves a shift. centre_sums makes up for all that.
  static constexpr bool kHasBareCodes = !kGoesThroughF32 && !Weights::kIsFloat;
  static BRAZE_FN void bare(u32 (&a)[4], const Codes& codes, int step) {
    BRAZE_LANES(4) {
      const int odd = lane % 2;
      if constexpr (kBits == 8) {
        a[lane] = __byte_perm(codes.word(2 * step + lane / 2), 0, 0x4240 + odd * 0x0101);
      } else if constexpr (kIsF16) {
        a[lane] = odd ? a[lane - 1] & 0xF0 * kBoth : __byte_perm(codes.word(step), 0, 0x4240 + lane / 2 * 0x0101);
      } else {
        a[lane] = mask_into(codes.word(step) >> 4 * lane, 0xF * kBoth, power(odd) * kBoth);
      }
    }
  }

  // From a fragment of the sums of bare codes times x, and one of those of x alone, to the sums of (code - zero) * x.
  BRAZE_FN void centre_sums(f32 (&sums)[4], const f32 (&of_x)[4]) const {
    BRAZE_LANES(4) {
      const int odd = lane / 2;
      if (kIsF16 && kBits == 4 && !odd) sums[lane] -= sums[lane + 2];
      sums[lane] = kIsF16 ? sums[lane] * (0x1p24F / (1 << place(odd))) - zero_[odd] * of_x[lane % 2]
                          : sums[lane] - (128 + zero_[odd]) * of_x[lane % 2];
    }
  }

  BRAZE_FN void apply_scales(u32 (&a)[4]) const {
    BRAZE_LANES(4) a[lane] = multiply(a[lane], twice(scales_, lane % 2));
  }

  // The weights themselves, rounded to Half.
  BRAZE_FN void fragment(u32 (&a)[4], const Codes& codes, int step) const {
    centred(a, codes, step);
    apply_scales(a);
  }

  BRAZE_FN f32 scale(int odd) const { return widen(Half{u16(scales_ >> 16 * odd)}); }

 private:
  // In f16 the odd channel's nibble is left where it lies, under 64 in place of 1024, which saves a shift.
  static BRAZE_FN constexpr int place(int odd) { return kIsF16 && kBits == 4 ? 4 * odd : 0; }
  static BRAZE_FN constexpr u32 power(int odd) { return !kIsF16 ? 0x4300 : place(odd) == 0 ? 0x6400 : 0x5400; }

  // Of the small floats in the low bits of each half. Their bits are a Half's but for the bias, subnormals too.
  static BRAZE_FN u32 widened(u32 pair) {
    using Form = SmallFloat<kBits>;
    constexpr int kMantissaBits = kIsF16 ? 10 : 7, kBias = kIsF16 ? 15 : 127;
    const u32 magnitudes = (pair & (Form::kSign - 1) * kBoth) << (kMantissaBits - Form::kMantissaBits);
    const u32 signs = (pair & Form::kSign * kBoth) << (16 - kBits);
    return multiply(magnitudes | signs, u32((2 * kBias - Form::kBias) << kMantissaBits) * kBoth);
  }

  static BRAZE_FN u32 twice(u32 pair, int which) { return __byte_perm(pair, 0, which == 0 ? 0x1010 : 0x3232); }

  // word & mask | bits. Left to itself, the compiler takes two instructions, since each holds only one constant.
  static BRAZE_FN u32 mask_into(u32 word, u32 mask, u32 bits) {
    asm("lop3.b32 %0, %0, %1, %2, 0xEA;" : "+r"(word) : "r"(mask), "r"(bits));
    return word;
  }

  // Before sm_90, fma is all the arithmetic that bf16 has.
  static BRAZE_FN u32 add(u32 x, u32 y) {
    if constexpr (kIsF16) {
      asm("add.rn.f16x2 %0, %0, %1;" : "+r"(x) : "r"(y));
    } else {
      asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(x) : "r"(0x3F80 * kBoth), "r"(y));
    }
    return x;
  }

  static BRAZE_FN u32 multiply(u32 x, u32 y) {
    if constexpr (kIsF16) {
      asm("mul.rn.f16x2 %0, %0, %1;" : "+r"(x) : "r"(y));
    } else {
      asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(x) : "r"(y), "r"(0x8000 * kBoth));
    }
    return x;
  }

  u32 scales_;
  u32 minus_zero_[2];  // with the power of two. In f32 it is positive
  u32 minus_fraction_[2];
  f32 zero_[2];
};

}  // namespace braze
