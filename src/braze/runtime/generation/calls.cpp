#include "braze/runtime/generation/calls.h"

#include <algorithm>
#include <iterator>

#include "braze/support/error.h"

namespace braze {

engine::Request request_for(TokenIds prompt, const GenerateOptions& options) {
  return {.prompt = std::move(prompt),
          .max_new_tokens = options.max_new_tokens,
          .sampling = options.sampling,
          .stop_ids = options.stop_ids,
          .logprobs = options.logprobs,
          .prompt_logprobs = options.prompt_logprobs,
          .cache_salt = options.cache_salt,
          .steps_ahead = options.steps_ahead};
}

engine::Event EventReader::next(const InterruptCheck& check_interrupt) {
  constexpr std::chrono::milliseconds kBetweenChecks{20};
  while (true) {
    if (check_interrupt) check_interrupt();
    if (taken_.empty()) std::ranges::move(client_.take(kBetweenChecks), std::back_inserter(taken_));
    if (!taken_.empty()) break;
  }
  engine::Event event = std::move(taken_.front());
  taken_.pop_front();
  return event;
}

Tensor EventReader::logits(engine::Request request, const InterruptCheck& check_interrupt) {
  const engine::RequestId id = client_.submit(std::move(request));
  try {
    engine::Event event = next(check_interrupt);
    while (event.request != id) event = next(check_interrupt);
    if (!event.logits) fail("{}", event.error);
    return *std::move(event.logits);
  } catch (...) {
    client_.cancel(id);
    throw;
  }
}

bool add_to(Completion& completion, engine::Event& event) {
  completion.reason = event.reason;
  completion.cached_tokens = event.cached_tokens;
  if (event.logprobs) {
    (event.is_of_prompt ? completion.prompt_logprobs : completion.logprobs).push_back(*std::move(event.logprobs));
  }
  if (!event.id || event.is_of_prompt) return false;
  completion.ids.push_back(*event.id);
  return true;
}

}  // namespace braze
