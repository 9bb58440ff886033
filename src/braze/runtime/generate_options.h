// What generating takes and gives. docs/generation.md is the manual, and engine/request.h has the sampling options.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "braze/engine/request.h"

namespace braze {

// Is called on the caller's thread while it waits. What it throws ends the work, and reaches the caller.
using InterruptCheck = std::function<void()>;

// All but check_interrupt are as engine::Request has them.
struct GenerateOptions {
  int64_t max_new_tokens = 32;
  Sampling sampling;
  std::optional<TokenIds> stop_ids;
  InterruptCheck check_interrupt;
  std::optional<int64_t> steps_ahead;
  std::optional<int64_t> logprobs;
  std::optional<int64_t> prompt_logprobs;
  std::string cache_salt;
};

struct Completion {
  TokenIds ids;  // the new ones, with the stop id that ended them
  FinishReason reason = FinishReason::kUnfinished;
  // If they were asked for: one for each new id, and one for each of the prompt's but the first.
  std::vector<Logprobs> logprobs;
  std::vector<Logprobs> prompt_logprobs;
  int64_t cached_tokens = 0;  // of the prompt, which the prefix cache had
};

struct Token {
  size_t prompt = 0;  // in the batch
  int64_t id = 0;
};

// Gets each token as it arrives. Returning false cancels all the prompts that haven't finished.
using TokenCallback = std::function<bool(Token)>;

}  // namespace braze
