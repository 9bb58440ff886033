// How a quantized weight is encoded. Its value is (code - zero) * scale, with a zero and a scale for each group of
// neighbours along K in each channel.
#pragma once

#include <cstdint>
#include <string>

#include "braze/support/packed_layout.h"

namespace braze {

struct WeightFormat {
  int bits = 4;       // 4 or 8. Codes are unsigned
  int64_t group = 0;  // the last may be short, and one of K or more is the whole channel
  Zeros zeros = Zeros::kMiddle;
  bool is_float = false;  // the codes are those of support/small_float.h, and a value is code * scale
  bool operator==(const WeightFormat&) const = default;
};

// "int4 in groups of 128, with zero points"
std::string to_string(const WeightFormat& format);

}  // namespace braze
