// Reads what _generation.settings makes.
#pragma once

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include "braze/python/bindings.h"

namespace braze::python {

// Into GenerateOptions or an engine::Request.
template <class Options>
void read_settings(const nb::dict& settings, Options& options) {
  const auto read = [&]<class T>(const char* name, T& field) {
    if (settings.contains(name)) field = nb::cast<T>(settings[name]);
  };
  read("max_new_tokens", options.max_new_tokens);
  read("temperature", options.sampling.temperature);
  read("top_k", options.sampling.top_k);
  read("top_p", options.sampling.top_p);
  read("seed", options.sampling.seed);
  read("min_p", options.sampling.min_p);
  read("repetition_penalty", options.sampling.repetition_penalty);
  read("frequency_penalty", options.sampling.frequency_penalty);
  read("presence_penalty", options.sampling.presence_penalty);
  read("logit_bias", options.sampling.logit_bias);
  read("allowed_ids", options.sampling.allowed_ids);
  read("logprobs", options.logprobs);
  read("prompt_logprobs", options.prompt_logprobs);
  read("stop_ids", options.stop_ids);
  read("steps_ahead", options.steps_ahead);
  if (settings.contains("cache_salt")) options.cache_salt = from_python(settings["cache_salt"]);
}

}  // namespace braze::python
