// A request that has been checked, in the terms of the scheduler and the sampler.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "braze/engine/model_traits.h"
#include "braze/plan/step_abi.h"

namespace braze::engine {

struct Connection;

// It runs the model on the positions below `end`, and wants a row of logits from `first_output` on. Such a row is for
// the next token: it scores that one if the prompt has it, and otherwise chooses it.
struct Job {
  // Fails on a bad request, calling its prompt `what`.
  Job(Request request, const ModelTraits& model, std::string_view what);

  bool has_work() const { return first_output < end; }
  // Whether the row at this position chooses a token.
  bool samples_at(int64_t position) const { return !logits && position + 1 >= prompt_length; }
  // As `lists` has them, for the row at this position: ids in rising order, and then as many floats.
  const std::vector<int32_t>& biases_at(int64_t position) const {
    return position < stops_from ? early_biases : biases;
  }

  TokenIds prompt;  // until a sequence takes it
  int64_t prompt_length = 0;
  int64_t first_output = 0;
  int64_t end = 0;
  FinishReason reason_at_end = FinishReason::kMaxNewTokens;
  TokenIds stop_ids;
  int64_t steps_ahead = 0;
  std::string cache_salt;
  bool is_private = false;  // it neither reads nor fills the prefix cache
  bool is_session = false;

  RowSettings settings;  // but for the row's place
  std::optional<int64_t> prompt_logprobs;
  TokenMask mask;
  int64_t mask_end = INT64_MAX;  // a guided job's mask is for the row before this position
  std::vector<int32_t> biases;
  std::vector<int32_t> early_biases;  // which also forbid the stop ids
  int64_t stops_from = 0;
  std::optional<Tensor> logits;  // for the runner to fill, in place of sampling

  std::optional<int64_t> cached_tokens;  // once it has been admitted
  RequestId id = 0;
  std::shared_ptr<Connection> connection;
};

}  // namespace braze::engine
