// A decoder as a Module, with the entry points that import.h describes.
#pragma once

#include "braze/frontends/checkpoint/config.h"
#include "braze/frontends/checkpoint/weights.h"
#include "braze/graph/module.h"

namespace braze::checkpoint {

struct DecoderLimits {
  int64_t context = 0;
  int64_t sequences = 1;
};

// `hidden_type` is that of the `hidden` ports, if it is not to be the activations' own.
Module build_decoder(const DecoderConfig& config, const DecoderWeights& weights, DecoderLimits limits,
                     std::optional<DType> hidden_type);

}  // namespace braze::checkpoint
