// Sizes of a packed weight's parts, for schedules.
#pragma once

#include <algorithm>

#include "braze/fusion/region.h"

namespace braze {

// The codes, 16-bit scales and zeros of one strip, over `depth` of K: a chunk or a slab.
inline int64_t strip_bytes(const WeightFormat& format, int64_t depth) {
  const int64_t zero_bytes = format.zeros == Zeros::kMiddle ? 0 : format.zeros == Zeros::kWhole ? 1 : 2;
  return kStripChannels * (depth * format.bits / 8 + std::max<int64_t>(depth / format.group, 1) * (2 + zero_bytes));
}

// The buffers that a matmul's right operand is in.
inline std::vector<int> right_buffers(const Region& region) {
  std::vector<int> buffers{region.matmul().right.buffer};
  if (region.packed()) buffers.push_back(region.packed()->scales);
  if (region.packed() && region.packed()->zeros >= 0) buffers.push_back(region.packed()->zeros);
  return buffers;
}

}  // namespace braze
