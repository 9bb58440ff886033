#include "braze/runtime/generate_options.h"

#include <array>
#include <cmath>

#include "braze/plan/language_model.h"
#include "braze/support/error.h"

namespace braze {
namespace {

void check_ids(std::span<const int64_t> ids, const LanguageModel& model, std::string_view what) {
  for (size_t i = 0; i < ids.size(); ++i) {
    if (ids[i] >= 0 && ids[i] < model.vocabulary) continue;
    fail("{} has the id {} at position {}, but the model's vocabulary has ids 0 to {}. Use the model's own tokenizer.",
         what, ids[i], i, model.vocabulary - 1);
  }
}

}  // namespace

std::string_view name_of(FinishReason reason) {
  constexpr std::array kNames{"unfinished", "stop_id", "max_new_tokens", "context_full", "cancelled"};
  return kNames.at(static_cast<size_t>(reason));
}

void check_options(const GenerateOptions& options, const Plan& plan) {
  const auto& [temperature, top_k, top_p, seed, min_p, penalty] = options.sampling;
  if (options.max_new_tokens < 0) fail("max_new_tokens is {}. Give 0 or more.", options.max_new_tokens);
  if (temperature && (!std::isfinite(*temperature) || *temperature < 0)) {
    fail("temperature is {}. Give a finite number above 0, or 0 for greedy decoding.", *temperature);
  }
  if (top_k && *top_k < 0) fail("top_k is {}. Give 1 or more, or 0 to keep all tokens.", *top_k);
  if (top_p && (std::isnan(*top_p) || *top_p <= 0 || *top_p > 1)) {
    fail("top_p is {}. Give a number above 0 and at most 1.", *top_p);
  }
  if (min_p && (std::isnan(*min_p) || *min_p < 0 || *min_p > 1))
    fail("min_p is {}. Give a number from 0 to 1.", *min_p);
  if (penalty && (!std::isfinite(*penalty) || *penalty <= 0)) {
    fail("repetition_penalty is {}. Give a finite number above 0, or 1 for no penalty.", *penalty);
  }
  if (const bool has_penalty = options.sampling.has_penalty(); (has_penalty || min_p > 0) && !has_full_sampler(plan)) {
    fail("this artifact was compiled before Braze had {0}. Compile the model again, or set {0} to {1}.",
         has_penalty ? "repetition_penalty" : "min_p", has_penalty ? 1 : 0);
  }
  if (options.stop_ids) check_ids(*options.stop_ids, language_model_of(plan), "stop_ids");
  if (options.steps_ahead && (*options.steps_ahead < 0 || *options.steps_ahead >= kRecentTokens)) {
    fail("steps_ahead is {}. Give 0 to {}.", *options.steps_ahead, kRecentTokens - 1);
  }
}

void check_prompt(std::span<const int64_t> ids, const LanguageModel& model, std::string_view what, int64_t held) {
  if (ids.empty() && held == 0) fail("{} is empty. Give at least one id, such as the tokenizer's start of text.", what);
  check_ids(ids, model, what);
  if (held + std::ssize(ids) > model.max_context) {
    fail("{} has {} tokens{}, but the model's context holds {}. Shorten it, or compile with a larger --max-context.",
         what, ids.size(), held == 0 ? "" : fmt::format(" and follows {}", held), model.max_context);
  }
}

}  // namespace braze
