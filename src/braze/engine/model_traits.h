// What the engine knows of a model, and the checks of a request against that.
#pragma once

#include <span>
#include <string_view>

#include "braze/engine/request.h"

namespace braze::engine {

struct ModelTraits {
  int64_t vocabulary = 0;
  int64_t max_context = 0;
  TokenIds stop_ids;
  bool has_full_sampler = true;  // or only temperature, top_k, top_p and seed
  int64_t steps_ahead = 0;       // unless a request says
  int64_t most_steps_ahead = 0;
};

// These fail, naming the cause. `what` is "the prompt", and `held` the tokens that come before it.
void check_options(const Request& request, const ModelTraits& model);
void check_mask(const TokenMask& mask, const ModelTraits& model);
void check_prompt(std::span<const int64_t> ids, const ModelTraits& model, std::string_view what, int64_t held = 0);

}  // namespace braze::engine
