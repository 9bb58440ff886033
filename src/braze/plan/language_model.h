// A language model's entry points, and the memory that generating with them takes. docs/generation.md has their ports.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "braze/plan/plan.h"

namespace braze {

constexpr std::string_view kPrefillEntry = "prefill";
constexpr std::string_view kDecodeEntry = "decode";
constexpr std::string_view kHeadEntry = "head";
constexpr std::string_view kSampleEntry = "sample";

// The sampler keeps this many of each row's latest tokens for the host, each at its position modulo this.
constexpr int64_t kRecentTokens = 4;

// The sampler's settings: the temperature, top-k, top-p, min-p and the repetition penalty.
using SamplerSettings = std::array<double, 5>;
constexpr SamplerSettings kGreedySettings{0, 0, 1, 0, 1};
constexpr size_t kSettingsInput = 3;

// The ids that a sequence has so far are a bit each, in this many 32-bit words.
constexpr int64_t seen_words(int64_t vocabulary) { return (vocabulary + 31) / 32; }

// The samplers of some artifacts take only the first three settings, and no `seen`.
bool has_full_sampler(const Plan& plan);

// These two fail, saying what the plan has instead.
const EntryPoint& entry_named(const Plan& plan, std::string_view name);
const LanguageModel& language_model_of(const Plan& plan);

// Fails if `plan` is a language model, whose entry points make sense only together.
void refuse_language_model(const Plan& plan);

// Each of those entry points has one size, the first axis of its first input: tokens, sequences or rows.
int64_t most_rows(const EntryPoint& entry);
SymbolValues symbols_for_rows(const EntryPoint& entry, int64_t rows);

// Of a port's or a state's first `rows`.
int64_t bytes_of_rows(const TensorType& type, int64_t rows);

// What one line of generation holds on the device beside the weights, in bytes.
struct GenerationMemory {
  GenerationMemory(const Plan& plan, int64_t sequences);

  int64_t cache = 0;
  int64_t arena = 0;       // which the entry points share
  int64_t hidden = 0;      // prefill's output
  int64_t head_input = 0;  // some rows of that
  int64_t logits = 0;

  int64_t working() const { return arena + hidden + head_input + logits; }
};

int64_t weight_bytes(const Plan& plan);

}  // namespace braze
