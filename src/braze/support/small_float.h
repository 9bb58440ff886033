// Floats of 8 and 4 bits: E4M3 and E2M1, from the OCP's formats. Generated kernels include this file too, so it
// includes nothing.
#pragma once

namespace braze {

// Neither has infinities. E4M3's NaN reads as 480, so no weight may hold it.
template <int kBits>
struct SmallFloat {
  static constexpr int kMantissaBits = kBits == 8 ? 3 : 1;
  static constexpr int kBias = kBits == 8 ? 7 : 1;
  static constexpr int kSign = 1 << (kBits - 1);
  static constexpr float kHighest = kBits == 8 ? 448 : 6;

  // A magnitude below this is a count of kLeast.
  static constexpr int kFirstNormal = 1 << kMantissaBits;
  static constexpr float kLeast = 2.0F / (1 << kBias) / kFirstNormal;
  // Any other is an f32, once it is shifted and this is added.
  static constexpr int kShift = 23 - kMantissaBits;
  static constexpr int kRebias = (127 - kBias) << 23;
};

}  // namespace braze
