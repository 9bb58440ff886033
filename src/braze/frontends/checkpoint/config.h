// config.json as one description of a decoder, whichever family it names.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "braze/frontends/checkpoint/refusals.h"
#include "braze/frontends/checkpoint/rope.h"

namespace braze::checkpoint {

struct DecoderConfig {
  std::string architecture;  // "LlamaForCausalLM"
  int64_t vocabulary = 0;
  int64_t width = 0;
  int64_t mlp_width = 0;
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_size = 0;
  std::vector<int64_t> windows;  // one for each layer, as CacheSpec has it
  double norm_epsilon = 0;
  Rope rope;
  bool has_qkv_bias = false;
  bool has_output_bias = false;  // in attention
  bool has_mlp_bias = false;
  bool has_qk_norms = false;
  bool ties_embeddings = false;
};

// None if the architecture is refused, since its other settings then have no known meaning.
std::optional<DecoderConfig> read_config(const Json& config, Refusals& refusals);

}  // namespace braze::checkpoint
