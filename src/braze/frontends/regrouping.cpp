#include "braze/frontends/regrouping.h"

#include <algorithm>
#include <array>

#include "braze/support/arithmetic.h"
#include "braze/support/packed_layout.h"

namespace braze {
namespace {

using Members = std::vector<std::vector<int32_t>>;  // the positions of each group

Regrouping in_runs_of(int64_t group, const Members& members) {
  Regrouping result{.group = group};
  for (int32_t old = 0; old < std::ssize(members); ++old) {
    if (members[old].empty()) continue;
    result.positions.resize(result.groups.size() * group, Regrouping::kPadding);
    result.positions.insert(result.positions.end(), members[old].begin(), members[old].end());
    result.groups.resize(ceil_divide(std::ssize(result.positions), group), old);
  }
  return result;
}

}  // namespace

std::optional<Regrouping> regroup(std::span<const int32_t> group_of, int bits) {
  constexpr int64_t kGroupBits = 24;  // a scale and a zero point
  Members members(std::ranges::max(group_of) + size_t{1});
  int64_t longest = 0;
  for (int32_t k = 0; k < std::ssize(group_of); ++k) {
    members[group_of[k]].push_back(k);
    longest = std::max(longest, std::ssize(members[group_of[k]]));
  }
  std::optional<Regrouping> best;
  int64_t fewest_bits = 16 * std::ssize(group_of);
  for (const int64_t group : std::array<int64_t, 5>{round_up(longest, kSlabDepth), kSlabDepth, 64, 32, 16}) {
    Regrouping candidate = in_runs_of(group, members);
    const int64_t channel_bits = std::ssize(candidate.positions) * bits + std::ssize(candidate.groups) * kGroupBits;
    if (channel_bits >= fewest_bits) continue;
    fewest_bits = channel_bits;
    best = std::move(candidate);
  }
  return best;
}

}  // namespace braze
