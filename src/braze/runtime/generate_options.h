// What generating takes and gives. docs/generation.md is the manual.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "braze/plan/plan.h"

namespace braze {

using TokenIds = std::vector<int64_t>;

// They mean what they do in transformers, and apply in its order: repetition_penalty, temperature, top_k, top_p, min_p.
// Greedy if none is set but the penalty, or if the temperature is 0.
struct Sampling {
  std::optional<double> temperature;  // 1, if another is set
  std::optional<int64_t> top_k;       // 0 keeps all
  std::optional<double> top_p;
  std::optional<uint64_t> seed;  // without it, each prompt gets a random one
  std::optional<double> min_p;
  std::optional<double> repetition_penalty;  // on the ids of the prompt too

  bool has_penalty() const { return repetition_penalty.value_or(1) != 1; }
};

// Is called between chunks of a prompt and between steps. What it throws ends the work, and reaches the caller.
using InterruptCheck = std::function<void()>;

struct GenerateOptions {
  int64_t max_new_tokens = 32;
  Sampling sampling;
  std::optional<TokenIds> stop_ids;  // the model's, unless set. With an empty list, no id stops it
  InterruptCheck check_interrupt;
  // How many steps may be enqueued behind the one that the host waits for, 0 to 3. Unless set: 2 on a GPU, else 0.
  std::optional<int64_t> steps_ahead;
};

enum class FinishReason : uint8_t { kUnfinished, kStopId, kMaxNewTokens, kContextFull, kCancelled };
// "stop_id", "max_new_tokens", "context_full", "cancelled"
std::string_view name_of(FinishReason reason);

struct Completion {
  TokenIds ids;  // the new ones, with the stop id that ended them
  FinishReason reason = FinishReason::kUnfinished;
};

struct Token {
  size_t prompt = 0;  // in the batch
  int64_t id = 0;
};

// Gets each token as it arrives. Returning false cancels all the prompts that haven't finished.
using TokenCallback = std::function<bool(Token)>;

// These fail, naming the cause. `what` is "the prompt", and `held` the tokens that come before it.
void check_options(const GenerateOptions& options, const Plan& plan);
void check_prompt(std::span<const int64_t> ids, const LanguageModel& model, std::string_view what, int64_t held = 0);

}  // namespace braze
