#include "braze/engine/model_traits.h"

#include <cmath>

#include "braze/plan/step_abi.h"
#include "braze/support/arithmetic.h"
#include "braze/support/error.h"

namespace braze::engine {
namespace {

// Of a penalty or a bias, so that logits stay finite in f32 whatever the counts.
constexpr double kLargestShift = 1e20;

void check_ids(std::span<const int64_t> ids, const ModelTraits& model, std::string_view what) {
  for (size_t i = 0; i < ids.size(); ++i) {
    if (ids[i] >= 0 && ids[i] < model.vocabulary) continue;
    fail("{} has the id {} at position {}, but the model's vocabulary has ids 0 to {}. Use the model's own tokenizer.",
         what, ids[i], i, model.vocabulary - 1);
  }
}

bool is_shift(double value) { return std::abs(value) <= kLargestShift; }

void check_draw(const Sampling& sampling) {
  if (const auto& temperature = sampling.temperature;
      temperature && (!std::isfinite(*temperature) || *temperature < 0)) {
    fail("temperature is {}. Give a finite number above 0, or 0 for greedy decoding.", *temperature);
  }
  if (const auto& top_k = sampling.top_k; top_k && *top_k < 0) {
    fail("top_k is {}. Give 1 or more, or 0 to keep all tokens.", *top_k);
  }
  if (const auto& top_p = sampling.top_p; top_p && (std::isnan(*top_p) || *top_p <= 0 || *top_p > 1)) {
    fail("top_p is {}. Give a number above 0 and at most 1.", *top_p);
  }
  if (const auto& min_p = sampling.min_p; min_p && (std::isnan(*min_p) || *min_p < 0 || *min_p > 1)) {
    fail("min_p is {}. Give a number from 0 to 1.", *min_p);
  }
}

void check_adjustments(const Sampling& sampling, const ModelTraits& model) {
  if (const auto& penalty = sampling.repetition_penalty; penalty && (!std::isfinite(*penalty) || *penalty <= 0)) {
    fail("repetition_penalty is {}. Give a finite number above 0, or 1 for no penalty.", *penalty);
  }
  for (const auto& [name, penalty] : {std::pair("frequency_penalty", sampling.frequency_penalty.value_or(0)),
                                      std::pair("presence_penalty", sampling.presence_penalty.value_or(0))}) {
    if (!is_shift(penalty)) fail("{} is {}. Give a number from -1e20 to 1e20, or 0 for no penalty.", name, penalty);
  }
  for (const auto& [id, bias] : sampling.logit_bias) {
    if (id < 0 || id >= model.vocabulary) {
      fail("logit_bias has the id {}, but the model's vocabulary has ids 0 to {}.", id, model.vocabulary - 1);
    }
    if (!is_shift(bias) && !(std::isinf(bias) && bias < 0)) {
      fail("logit_bias has {} for the id {}. Give a number from -1e20 to 1e20, or -inf to forbid it.", bias, id);
    }
  }
  if (!sampling.allowed_ids) return;
  if (sampling.allowed_ids->empty()) fail("allowed_ids is empty. Give at least one id, or leave it out to allow all.");
  check_ids(*sampling.allowed_ids, model, "allowed_ids");
}

void refuse_new_options(const Request& request) {
  const Sampling& sampling = request.sampling;
  for (const auto& [name, is_asked] : {std::pair("min_p", sampling.min_p.value_or(0) != 0),
                                       {"repetition_penalty", sampling.repetition_penalty.value_or(1) != 1},
                                       {"frequency_penalty", sampling.frequency_penalty.value_or(0) != 0},
                                       {"presence_penalty", sampling.presence_penalty.value_or(0) != 0},
                                       {"logit_bias", !sampling.logit_bias.empty()},
                                       {"allowed_ids", sampling.allowed_ids.has_value()},
                                       {"min_new_tokens", request.min_new_tokens != 0},
                                       {"guided generation", request.guide.has_value()},
                                       {"logprobs", request.logprobs.has_value()},
                                       {"prompt_logprobs", request.prompt_logprobs.has_value()}}) {
    if (is_asked)
      fail("this artifact was compiled before Braze had {0}. Compile the model again, or go without {0}.", name);
  }
}

void check_range(std::string_view name, std::optional<int64_t> value, int64_t most) {
  if (value && (*value < 0 || *value > most)) fail("{} is {}. Give 0 to {}.", name, *value, most);
}

}  // namespace

void check_options(const Request& request, const ModelTraits& model) {
  if (request.max_new_tokens < 0) fail("max_new_tokens is {}. Give 0 or more.", request.max_new_tokens);
  check_range("min_new_tokens", request.min_new_tokens, request.max_new_tokens);
  if (request.guide) check_mask(*request.guide, model);
  if (request.guide && request.sampling.allowed_ids) fail("a request can't have both a guide and allowed_ids.");
  check_draw(request.sampling);
  check_adjustments(request.sampling, model);
  check_range("logprobs", request.logprobs, kMostLogprobs);
  check_range("prompt_logprobs", request.prompt_logprobs, kMostLogprobs);
  check_range("steps_ahead", request.steps_ahead, kStepSlots - 1);
  if (!model.has_full_sampler) refuse_new_options(request);
  if (request.stop_ids) check_ids(*request.stop_ids, model, "stop_ids");
  if (request.logits != Request::Logits::kNone && (request.max_new_tokens != 0 || request.prompt_logprobs)) {
    fail("a request for logits can't have new tokens or prompt_logprobs too. Set max_new_tokens to 0.");
  }
}

void check_mask(const TokenMask& mask, const ModelTraits& model) {
  const int64_t words = ceil_divide(model.vocabulary, 32);
  if (std::ssize(mask) != words) fail("a mask has {} words, and the model's vocabulary takes {}.", mask.size(), words);
}

void check_prompt(std::span<const int64_t> ids, const ModelTraits& model, std::string_view what, int64_t held) {
  if (ids.empty() && held == 0) fail("{} is empty. Give at least one id, such as the tokenizer's start of text.", what);
  check_ids(ids, model, what);
  if (held + std::ssize(ids) > model.max_context) {
    fail(
        "{} has {} tokens{}, but the model's context holds {}. Shorten it, or give a larger --max-context, if the "
        "model "
        "and kv_cache_tokens allow one.",
        what, ids.size(), held == 0 ? "" : fmt::format(" and follows {}", held), model.max_context);
  }
}

}  // namespace braze::engine
