// Rotary position embeddings: from config.json to the angle that each pair of a head's elements turns by.
#pragma once

#include <cstdint>
#include <vector>

#include "braze/frontends/checkpoint/refusals.h"

namespace braze::checkpoint {

struct Rope {
  std::vector<float> frequencies;  // in radians a position, for elements i and i + head size / 2
  double magnitude = 1;            // of the cosines and sines
  int64_t context_limit = 0;       // the positions that the model was made for, with any scaling
};

// `positions` is max_position_embeddings.
Rope read_rope(const Json& config, int64_t head_size, int64_t positions, Refusals& refusals);

}  // namespace braze::checkpoint
