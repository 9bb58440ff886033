#include "braze/engine/job.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <random>

#include "braze/support/arithmetic.h"

namespace braze::engine {
namespace {

uint64_t random_seed() {
  thread_local std::random_device entropy;
  return std::uniform_int_distribution<uint64_t>()(entropy);
}

RowSettings settings_of(const Request& request, const ModelTraits& model) {
  const Sampling& sampling = request.sampling;
  const bool is_random = sampling.top_k || sampling.top_p || sampling.min_p || sampling.seed;
  RowSettings settings{
      .temperature = sampling.temperature.value_or(is_random ? 1 : 0),
      .top_p = sampling.top_p.value_or(1),
      .min_p = sampling.min_p.value_or(0),
      // So that it makes neither infinities nor NaNs in f32.
      .repetition_penalty = static_cast<float>(std::clamp(sampling.repetition_penalty.value_or(1), 1e-20, 1e20)),
      .frequency_penalty = static_cast<float>(sampling.frequency_penalty.value_or(0)),
      .presence_penalty = static_cast<float>(sampling.presence_penalty.value_or(0)),
      .top_k = static_cast<int>(std::min(sampling.top_k.value_or(0), model.vocabulary)),
      .prompt_length = static_cast<int>(request.prompt.size()),
      .logprobs = static_cast<int>(request.logprobs.value_or(-1))};
  if (settings.temperature > 0) settings.seed = sampling.seed ? *sampling.seed : random_seed();
  return settings;
}

std::vector<int32_t> listed(const std::map<int64_t, double>& biases) {
  std::vector<int32_t> words;
  for (const auto& [token, bias] : biases) words.push_back(static_cast<int32_t>(token));
  for (const auto& [token, bias] : biases) words.push_back(std::bit_cast<int32_t>(static_cast<float>(bias)));
  return words;
}

}  // namespace

Job::Job(Request request, const ModelTraits& model, std::string_view what) {
  check_options(request, model);
  check_prompt(request.prompt, model, what);
  settings = settings_of(request, model);
  prompt = std::move(request.prompt);
  prompt_length = std::ssize(prompt);
  prompt_logprobs = request.prompt_logprobs;
  is_private = prompt_logprobs || request.logits == Request::Logits::kAll;
  first_output = is_private ? 0 : prompt_length - 1;
  const int64_t new_tokens = std::min(request.max_new_tokens, model.max_context - prompt_length);
  end = prompt_length + new_tokens - 1;
  if (new_tokens < request.max_new_tokens) reason_at_end = FinishReason::kContextFull;
  if (request.logits != Request::Logits::kNone) {
    end = prompt_length;
    logits.emplace(DType::kF32, Extents{end - first_output, model.vocabulary});
  }
  stop_ids = request.stop_ids.value_or(model.stop_ids);
  steps_ahead = std::min(request.steps_ahead.value_or(model.steps_ahead), model.most_steps_ahead);
  cache_salt = std::move(request.cache_salt);
  is_session = request.is_session;

  Sampling& sampling = request.sampling;
  biases = listed(sampling.logit_bias);
  if (request.min_new_tokens > 0) {
    for (const int64_t token : stop_ids) sampling.logit_bias[token] = -HUGE_VAL;
    early_biases = listed(sampling.logit_bias);
    stops_from = prompt_length - 1 + std::min(request.min_new_tokens, new_tokens);
  }
  if (request.guide) {
    mask = std::move(*request.guide);
    mask_end = prompt_length;
  }
  if (!sampling.allowed_ids) return;
  mask.resize(ceil_divide(model.vocabulary, 32));
  for (const int64_t token : *sampling.allowed_ids) mask[token / 32] |= static_cast<int32_t>(1U << token % 32);
}

}  // namespace braze::engine
