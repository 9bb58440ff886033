// The k greatest or least along an axis, in order, from reductions alone.
#pragma once

#include "braze/frontends/lowering.h"

namespace braze {

struct TopK {
  ValueId values = 0;
  ValueId positions = 0;  // i64
};

// Of equal elements the earlier comes first, and a NaN counts as the greatest.
TopK top_k(Builder& builder, ValueId x, int axis, Dim k, bool takes_greatest);

}  // namespace braze
