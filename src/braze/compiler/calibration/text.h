// Text, as ids, for a language model to be calibrated or measured on.
#pragma once

#include "braze/compiler/calibration/local_device.h"

namespace braze {

using Text = std::vector<TokenIds>;

// Apart, so that a model is measured on text that calibration never saw.
constexpr uint64_t kCalibrationSeed = 0;
constexpr uint64_t kMeasuringSeed = 1 << 20;

struct SampledText {
  Text text;
  std::string error;  // why it ends early, if it does
};

// The most tokens in a sequence of `sample_text`.
int64_t longest_sample(const LanguageModel& model);

// About so many tokens, drawn from the model's own distribution. Sequences begin as its documents do, with a common
// token, or with both.
SampledText sample_text(const Model& model, std::optional<int64_t> start_id, int64_t tokens, uint64_t seed,
                        const Reporter& reporter);

// Fails on an empty sequence, or an id that the model lacks.
void check_text(const Text& text, const LanguageModel& model);

// Inputs of `forward` that run all of it, and want every token's logits. A long sequence is cut into several.
std::vector<Batch> steps_of(const Text& text, const LanguageModel& model, std::span<const SymbolInfo> symbols);

}  // namespace braze
