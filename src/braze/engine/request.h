// What a caller asks of the engine, and what comes back. docs/generation.md is the manual.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "braze/support/launch_counters.h"
#include "braze/support/tensor.h"

namespace braze {

using TokenIds = std::vector<int64_t>;
// Bit id % 32 of word id / 32 is set if that id is allowed.
using TokenMask = std::vector<int32_t>;

// They apply in this order: allowed_ids, logit_bias, the penalties, temperature, top_k, top_p, min_p. Greedy if the
// temperature is 0, or if none of the first five fields is set.
struct Sampling {
  std::optional<double> temperature;  // 1, if another is set
  std::optional<int64_t> top_k;       // 0 keeps all
  std::optional<double> top_p;
  std::optional<uint64_t> seed;  // without it, each prompt gets a random one
  std::optional<double> min_p;
  std::optional<double> repetition_penalty;  // as in transformers: on the ids of the prompt too
  std::optional<double> frequency_penalty;   // these two as in OpenAI's API: on the new ids only
  std::optional<double> presence_penalty;
  std::map<int64_t, double> logit_bias;  // by id
  std::optional<TokenIds> allowed_ids;
};

enum class FinishReason : uint8_t { kUnfinished, kStopId, kMaxNewTokens, kContextFull, kCancelled, kFailed };
// "stop_id", "max_new_tokens", "context_full", "cancelled", "failed"
std::string_view name_of(FinishReason reason);

// By the model's own logits, before any option acts.
struct Logprobs {
  float logprob = 0;
  std::vector<std::pair<int64_t, float>> top;  // ids and their logprobs, the likeliest first
};

// Over a model's engine so far. Those from `requests_running` on are how things stand.
struct GenerationCounters : LaunchCounters {
  int64_t caches_allocated = 0;
  int64_t steps = 0;
  int64_t prompt_tokens_computed = 0;
  int64_t prompt_tokens_cached = 0;
  int64_t preemptions = 0;
  int64_t tokens_drafted = 0;
  int64_t tokens_accepted = 0;
  int64_t requests_running = 0;
  int64_t requests_waiting = 0;
  int64_t page_tokens = 0;
  int64_t kv_cache_tokens_held = 0;  // in the pages of requests and sessions
  int64_t kv_cache_tokens = 0;       // that the pool has, or could grow to
  int64_t window_tokens_held = 0;    // the same two, for the layers that have a sliding window
  int64_t window_tokens = 0;
};

namespace engine {

struct Request {
  enum class Logits : uint8_t { kNone, kLast, kAll };

  TokenIds prompt;
  int64_t max_new_tokens = 32;
  Sampling sampling;
  std::optional<TokenIds> stop_ids;  // the model's, unless set. With an empty list, no id stops it
  int64_t min_new_tokens = 0;        // before which no stop id is chosen
  // For its first token. It then waits for Client::guide before each other one, while the rest go on.
  std::optional<TokenMask> guide;
  // Each asks for its tokens' Logprobs, with so many of the likeliest tokens.
  std::optional<int64_t> logprobs;
  std::optional<int64_t> prompt_logprobs;
  std::string cache_salt;  // only requests with the same one share cached prefixes
  // How many of its steps may be enqueued behind the one that the host waits for. Unless set: 1 on a GPU, else 0.
  std::optional<int64_t> steps_ahead;
  Logits logits = Logits::kNone;  // of the prompt's tokens. It then takes no new ones
  // Its pages are kept afterwards, for the part of the client's next such request that is the same. That one cancels
  // this, if it hasn't ended.
  bool is_session = false;
};

// Each client numbers its requests from 0.
using RequestId = int64_t;

// A token, the end of a request, or both.
struct Event {
  RequestId request = 0;
  std::optional<int64_t> id;
  bool is_of_prompt = false;  // for prompt_logprobs: each of its tokens but the first comes before the new ones
  std::optional<Logprobs> logprobs;
  int64_t cached_tokens = 0;  // of the prompt, which the prefix cache had

  FinishReason reason = FinishReason::kUnfinished;
  std::string error;             // if it failed
  bool has_lost_device = false;  // and so every later request will fail too
  std::optional<Tensor> logits;  // f32[rows, vocabulary], if they were asked for
};

}  // namespace engine
}  // namespace braze
