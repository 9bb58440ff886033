#include "braze/profiler/timed_inputs.h"

#include <array>

#include "braze/plan/language_model.h"
#include "braze/runtime/sample_inputs.h"
#include "braze/support/text.h"

namespace braze {

TimedInputs language_inputs(const Plan& plan, const EntryPoint& entry, const SymbolValues& symbols, int64_t cached) {
  TimedInputs timed{&entry, sample_inputs(entry, symbols)};
  if (entry.name == kSampleEntry) {
    Tensor& settings = timed.inputs.at(kSettingsInput);
    const std::span greedy =
        std::span(kGreedySettings).first(std::min<size_t>(settings.size(), kGreedySettings.size()));
    settings = Tensor::from_doubles(DType::kF64, {std::ssize(greedy)}, greedy);
  }
  if (entry.name != kPrefillEntry && entry.name != kDecodeEntry) {
    if (cached != 0) fail("the entry point {} reads no KV cache. Leave --cached out.", in_quotes(entry.name));
    return timed;
  }

  const int64_t context = language_model_of(plan).max_context;
  const int64_t tokens = entry.name == kPrefillEntry ? timed.inputs.at(0).size() : 1;
  if (cached < 0) fail("--cached is {}. Give 0 or more.", cached);
  if (cached > context - tokens) {
    fail(
        "{} tokens cached and {} new are past the model's context of {}. Give fewer, or compile with a larger "
        "--max-context.",
        cached, tokens, context);
  }
  Tensor& places = timed.inputs.at(1);
  timed.sequences = places.extents().front();
  timed.cached = cached;
  std::vector<int64_t> values;
  for (int64_t sequence = 0; sequence < timed.sequences; ++sequence) values.insert(values.end(), {sequence, cached});
  places = Tensor::from_integers(places.dtype(), places.extents(), values);
  return timed;
}

}  // namespace braze
