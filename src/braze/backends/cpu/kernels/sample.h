// The sampler: a task to a row.
#pragma once

#include "braze/backends/cpu/kernels/platform.h"
// After the platform.
#include "braze/backends/codegen/kernels/sampling.h"

namespace braze {

struct LoneThread {
  static constexpr int kSize = 1;
  u32 bins[kBins];

  static u32 bits_of(f32 x) { return __builtin_bit_cast(u32, x); }
  static int rank() { return 0; }
  static void sync() {}
  static u64 max(u64 own) { return own; }
  static u64 sum(u64 own) { return own; }
  static u32 sum_before(u32 /*own*/) { return 0; }
  void tally(u32 bin) { ++bins[bin]; }
  void clear(u32 bin) { bins[bin] = 0; }
  u32 count(u32 bin) const { return bins[bin]; }
  static void add_bits(f32* word, u32 bits) { *word = float_of_bits(bits_of(*word) + bits); }
  static void set_bits(f32* word, u32 bits) { *word = float_of_bits(bits_of(*word) | bits); }

  template <class Visit>
  static BRAZE_FN void for_each(const f32* row, int count, Visit visit) {
    for (int id = 0; id < count; ++id) visit(id, row[id]);
  }
};

template <CpuSampleConfig C, class Region>
BRAZE_FN void skeleton(const Region region, i64 row) {
  LoneThread team;
  sample_row(team, region, row);
}

}  // namespace braze
