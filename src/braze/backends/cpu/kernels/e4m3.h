// A KV cache of bytes holds E4M3 floats, with no scale. These overloads read and write it, in the kernels that touch
// it.
#pragma once

#include "braze/backends/cpu/kernels/platform.h"
#include "braze/support/small_float.h"

namespace braze {

constexpr int kE4M3Nan = 0x7F;

template <int kLanes, int kAlignment>
BRAZE_FN void load(f32* values, const u8* from) {
  using Format = SmallFloat<8>;
  BRAZE_LANES(kLanes) {
    const int magnitude = from[lane] % Format::kSign;
    const f32 normal =
        magnitude == kE4M3Nan ? __builtin_nanf("") : float_of_bits((magnitude << Format::kShift) + Format::kRebias);
    const f32 value = magnitude < Format::kFirstNormal ? f32(magnitude) * Format::kLeast : normal;
    values[lane] = from[lane] >= Format::kSign ? -value : value;
  }
}

// An outlier saturates. A NaN stays one, so that a fault shows.
template <int kLanes, int kAlignment>
BRAZE_FN void store(u8* to, const f32* values) {
  using Format = SmallFloat<8>;
  BRAZE_LANES(kLanes) {
    const f32 rounded = round_to_e4m3(op::fabs(values[lane]));
    const int normal = (__builtin_bit_cast(int, rounded) - Format::kRebias) >> Format::kShift;
    const int magnitude = rounded != rounded              ? kE4M3Nan
                          : normal < Format::kFirstNormal ? int(rounded / Format::kLeast)
                                                          : normal;
    to[lane] = u8(magnitude | (values[lane] < 0 ? Format::kSign : 0));
  }
}

}  // namespace braze
