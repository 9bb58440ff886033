// Tells a wrong result from one that is only rounded another way.
#pragma once

#include <cstddef>
#include <cstdint>

#include "braze/support/dtype.h"

namespace braze::worker {

struct Differences {
  int64_t count = 0;
  // The first of them.
  int64_t first = 0;
  double expected = 0;
  double actual = 0;

  // Adds those of a later part, which starts at element `offset`.
  void add(const Differences& later, int64_t offset);
};

// The share of an element's size, plus its neighbours' mean size, that rounding to `precision` explains.
double tolerance_of(DType precision, bool has_quantized_weight);

// Floats may differ by `tolerance`. A NaN matches a NaN, and an infinity only itself. Other types must be equal.
Differences compare(DType dtype, const std::byte* expected, const std::byte* actual, int64_t count, double tolerance);

}  // namespace braze::worker
