// A layer's experts as two matrices for grouped matmuls, however the files store them.
#pragma once

#include "braze/frontends/checkpoint/layers/experts.h"

namespace braze::checkpoint {

struct StackedLayer {
  Matrix matrix;         // one expert's channels after another's, each padded to whole strips
  int64_t channels = 0;  // without the padding
  ConstantPtr bias;      // [experts, channels], or null
};

struct ExpertWeights {
  StackedLayer gate_up;  // a gate's channel, and then that of up which goes with it
  StackedLayer down;
};

// `width` is the model's.
ExpertWeights read_experts(Weights& weights, const Path& path, const Experts& experts, int64_t width);

}  // namespace braze::checkpoint
