// Rotary position embeddings: from config.json to the angle that each pair of a head's elements turns by.
#pragma once

#include <cstdint>
#include <vector>

#include "braze/frontends/checkpoint/config.h"

namespace braze::checkpoint {

struct Rope {
  std::vector<float> frequencies;  // in radians a position, for elements i and i + their count. Later ones don't turn
  double magnitude = 1;            // of the cosines and sines
  int64_t context_limit = 0;       // the positions that the model was made for, with any scaling
  // With LongRoPE: for all the tokens of a sequence that is longer than `short_context`.
  std::vector<float> long_frequencies;
  int64_t short_context = 0;
};

// What a family's RoPE may have beyond the usual.
struct RopeRules {
  bool may_be_partial = false;
  bool has_older_longrope_names = false;     // "su" and "yarn"
  std::vector<std::string_view> other_keys;  // which the family reads itself, or knows to change nothing
};

// rope_scaling, or rope_parameters.
Json rope_parameters(const Config& config);

Rope read_rope(const Config& config, int64_t head_size, const RopeRules& rules = {});

// In a family that has settings for each type of layer. Older files have its theta under `theta_key`, and rope_scaling,
// which counts if it `is_scaled`.
Rope read_layer_rope(const Config& config, std::string_view layer_type, int64_t head_size, std::string_view theta_key,
                     bool is_scaled);

}  // namespace braze::checkpoint
