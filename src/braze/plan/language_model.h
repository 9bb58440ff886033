// A language model's entry points, its capacity, and the memory that generating takes. docs/internals/runtime.md has
// the ports.
#pragma once

#include <cstdint>
#include <string_view>

#include "braze/plan/plan.h"

namespace braze {

// A step runs these three in turn.
constexpr std::string_view kFeedEntry = "feed";
constexpr std::string_view kForwardEntry = "forward";
constexpr std::string_view kSampleEntry = "sample";
// A text encoder's only one.
constexpr std::string_view kEncodeEntry = "encode";
// A format-1 model has these in place of the first two, and a sampler with other ports.
constexpr std::string_view kPrefillEntry = "prefill";
constexpr std::string_view kDecodeEntry = "decode";
constexpr std::string_view kHeadEntry = "head";

// These two fail, saying what the plan has instead.
const EntryPoint& entry_named(const Plan& plan, std::string_view name);
const LanguageModel& language_model_of(const Plan& plan);

// Fails if `plan` is a language model, whose entry points make sense only together.
void refuse_language_model(const Plan& plan);

// Otherwise it is of format 1, whose cache is a slab: in effect a pool with one page a sequence.
inline bool is_paged(const LanguageModel& model) { return model.context_limit.has_value(); }
inline int64_t usual_sequences(const LanguageModel& model) {
  return model.usual_sequences.value_or(model.max_sequences);
}

// The one that reports describe: an ONNX model's only one, or the one that decodes.
const EntryPoint& main_entry(const Plan& plan);

// The symbols of `forward`.
struct StepShape {
  int64_t tokens = 1;
  int64_t sequences = 1;
  int64_t outputs = 1;  // rows of logits
  int64_t blocks = 1;   // the width of the block table
  int64_t pages = 1;    // in the pool

  SymbolValues symbols() const;
  bool operator==(const StepShape&) const = default;
};

// The limits of a loaded language model. 0 asks for the default.
struct Capacity {
  int64_t max_context = 0;      // the tokens of one sequence. By default, as compiled
  int64_t max_sequences = 0;    // in one step. By default, as compiled
  int64_t kv_cache_tokens = 0;  // allocated at once. By default the cache grows as it is needed

  bool operator==(const Capacity&) const = default;
};

// With the first two filled in. Fails if the plan can't give what is asked.
Capacity choose_capacity(const Plan& plan, const Capacity& asked);

// The most that the first axis of the entry point's first input may be.
int64_t most_rows(const EntryPoint& entry);
// For an entry point whose symbols are all that axis.
SymbolValues symbols_for_rows(const EntryPoint& entry, int64_t rows);
// Of a port's or a state's first `rows`.
int64_t bytes_of_rows(const TensorType& type, int64_t rows);

// Otherwise it has a recurrence's snapshots.
inline bool is_kv_cache(const State& state) { return state.type.rank() == 5; }

// Layers with a sliding window share one table of pages, and all the others share another.
enum class PageKind : uint8_t { kGlobal, kWindow };
PageKind page_kind(const Plan& plan, const State& state);

int64_t page_tokens(const Plan& plan);
// In all the layers of that kind together, or of both.
int64_t page_bytes(const Plan& plan, std::optional<PageKind> kind = std::nullopt);
// That so many sequences hold in a step, however long they are.
int64_t most_window_pages(const Plan& plan, int64_t sequences);
int64_t most_pages(const Plan& plan);
// The rows of logits that one step may make.
int64_t most_outputs(int64_t sequences);

// What generating holds on the device beside the weights, in bytes.
struct GenerationMemory {
  GenerationMemory(const Plan& plan, int64_t sequences, int64_t context);

  int64_t cache = 0;    // if each sequence fills its context
  int64_t working = 0;  // for the largest step
};

int64_t weight_bytes(const Plan& plan);

}  // namespace braze
