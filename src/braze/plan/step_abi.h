// What the runtime and a language model's sampler tell each other. Artifacts have these layouts baked in. Kernels
// include this file too, so it includes nothing.
#pragma once

namespace braze {

// Each step under way has a slot for its results: its number modulo this.
constexpr int kStepSlots = 4;
constexpr int kMostLogprobs = 20;

// How to choose from one row of logits. `pages`, `mask` and `biases` are offsets into the step's `lists`.
struct RowSettings {
  double temperature = 0;  // 0 is greedy
  double top_p = 1;
  double min_p = 0;
  unsigned long long seed = 0;
  float repetition_penalty = 1;
  float frequency_penalty = 0;
  float presence_penalty = 0;
  int top_k = 0;          // 0 keeps all
  int position = 0;       // of the token to choose
  int prompt_length = 0;  // the frequency and presence penalties count only the tokens after it
  int given_id = -1;      // if there is one, it is scored and nothing is chosen
  int logprobs = -1;      // how many of the likeliest tokens to report. With -1, not even the chosen one's logprob
  int pages = 0;          // the sequence's
  int mask = -1;          // a bit for each id, set if it is allowed
  int biases = 0;         // ids in rising order, and then as many floats
  int bias_count = 0;
  int slot = 0;
  int unused = 0;
};

// Logprobs are of the model's own logits, before any setting acts.
struct RowResult {
  int id;  // -1 if the logits have no softmax
  float logprob;
  int top_ids[kMostLogprobs];         // NOLINT(modernize-avoid-c-arrays)
  float top_logprobs[kMostLogprobs];  // NOLINT(modernize-avoid-c-arrays)
};

}  // namespace braze
