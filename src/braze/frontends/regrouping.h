// Kernels want each group of a quantized weight to be a run along K, and all runs to have one length, a multiple of 16.
// Act-order's groups are scattered, and others are uneven or of an odd size. So K is sorted by group, with padding.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace braze {

struct Regrouping {
  static constexpr int32_t kPadding = -1;

  int64_t group = 0;
  std::vector<int32_t> positions;  // for each new position along K, the old one, or kPadding
  std::vector<int32_t> groups;     // for each new group, the old one. A long one is cut into several
};

// The one that takes the fewest bits, given each position's group. None if even that takes as many as 16-bit floats.
std::optional<Regrouping> regroup(std::span<const int32_t> group_of, int bits);

}  // namespace braze
