// Reductions and scans: one thread takes a whole row.
#pragma once

#include "braze/backends/cpu/kernels/platform.h"

namespace braze {

// One thread may add millions of terms, so f32 is summed in f64.
template <class Fold, class T>
struct Widened {
  using Type = T;
};
template <>
struct Widened<op::Sum<f32>, f32> {
  using Type = f64;
};

// A fold for each lane, so that the loop vectorises.
template <template <class> class Fold, class T, int kLanes>
struct Total {
  using Wide = typename Widened<Fold<T>, T>::Type;
  Wide parts[kLanes];

  BRAZE_FN Total() { BRAZE_LANES(kLanes) parts[lane] = Fold<Wide>::identity(); }
  BRAZE_FN T add(int lane, T x) { return T(parts[lane] = Fold<Wide>::combine(parts[lane], x)); }
  BRAZE_FN T whole() const {
    Wide result = parts[0];
    for (int lane = 1; lane < kLanes; ++lane) result = Fold<Wide>::combine(result, parts[lane]);
    return T(result);
  }
};

struct SerialRow {
  i64 index;
  i64 vectors;

  BRAZE_FN void begin() const {}
  template <class Body>
  BRAZE_FN void for_each(const Body& body) const {
    for (i64 vector = 0; vector < vectors; ++vector) body(0, vector);
  }
  template <class Running>
  BRAZE_FN auto fold(const Running& running) const {
    return running.whole();
  }
  template <class Running>
  BRAZE_FN Running prefix(const Running&) const {
    return {};
  }
  BRAZE_FN bool is_leader() const { return true; }
};

template <CpuRowsConfig C, class Region>
BRAZE_FN void skeleton(const Region region, i64 task) {
  const i64 first = task * C.task_rows;
  for (i64 index = first; index < op::min(first + C.task_rows, region.rows()); ++index) {
    SerialRow row{index, region.vectors()};
    region(row);
  }
}

}  // namespace braze
