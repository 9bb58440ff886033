// How a matmul's rows are cut into tiles, in the CPU's kernel and the plain one. The platform's header comes first.
#pragma once

namespace braze {

struct RowTile {
  i64 top;
  i64 height;        // 0 or less if its slot is empty
  i64 first_column;  // of the right operand
};

// A group's tiles start at slot start / kRows + group, which leaves room for those before it whatever their sizes.
template <int kRows, class Region>
BRAZE_FN i64 row_slots(const Region& region) {
  return Region::kGroups > 0 ? region.rows() / kRows + Region::kGroups : ceil_div(region.rows(), kRows);
}

template <int kRows, class Region>
BRAZE_FN RowTile row_tile_at(const Region& region, i64 slot) {
  if constexpr (Region::kGroups == 0) {
    return {slot * kRows, op::min<i64>(kRows, region.rows() - slot * kRows), 0};
  } else {
    // Clamped, so that no value there leads outside a buffer.
    const auto start = [&](int group) BRAZE_INLINE {
      return group == 0 ? 0 : op::min<i64>(op::max<i64>(region.group_ends()[group - 1], 0), region.rows());
    };
    int group = 0;
    for (int high = Region::kGroups; high - group > 1;) {
      const int middle = (group + high) / 2;
      (start(middle) / kRows + middle <= slot ? group : high) = middle;
    }
    const i64 top = start(group) + (slot - start(group) / kRows - group) * kRows;
    return {top, op::min<i64>(kRows, start(group + 1) - top), group * region.columns()};
  }
}

}  // namespace braze
