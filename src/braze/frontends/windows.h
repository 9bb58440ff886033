// Convolutions and pools, as matmuls and reductions on a view of sliding windows. An input is [N, C, spatial axes].
#pragma once

#include "braze/frontends/lowering.h"

namespace braze {

struct WindowAxis {
  Dim size;
  int64_t stride = 1;
  int64_t dilation = 1;
  Dim before;  // padding
  Dim after;
  bool rounds_up = false;  // a last window may overhang the padding, if it starts before that

  Dim span() const { return (size - 1) * dilation + 1; }
};
using Window = std::span<const WindowAxis>;

// `weight` is [channels, C / groups, the window's sizes].
ValueId convolve(Builder& builder, ValueId x, ValueId weight, std::optional<ValueId> bias, Window window,
                 int64_t groups);

struct Maxima {
  ValueId values = 0;
  ValueId labels = 0;
};
// `labels` is an i64 for each element of `x`, none negative. Of equal maxima, the least label is given, and of
// NaNs the greatest, as in PyTorch.
Maxima max_pool(Builder& builder, ValueId x, ValueId labels, Window window);

// At least f32.
ValueId sum_pool(Builder& builder, ValueId x, Window window);
ValueId average_pool(Builder& builder, ValueId x, Window window, bool counts_padding);

}  // namespace braze
