// Finds the member of a horizontal fusion that a block works for, on the GPU and on the CPU alike. The platform's
// header comes first.
#pragma once

namespace braze {

// Which member of its kind a block works for, and which of that member's blocks it is.
struct Place {
  i64 member;
  i64 block;
};

// Members of `each` blocks. A grid has fewer than 2^31, and a narrow division is much the faster.
BRAZE_FN Place place_among_equals(i64 block, i64 each) { return {u32(block) / u32(each), u32(block) % u32(each)}; }

// The last member that starts at or before `block`, which is never an empty one.
template <int kMembers>
BRAZE_FN Place place_among(i64 block, const i64 (&starts)[kMembers]) {
  int member = 0;
  for (int span = kMembers; span > 1; span -= span / 2) {
    if (starts[member + span / 2] <= block) member += span / 2;
  }
  return {member, block - starts[member]};
}

}  // namespace braze
