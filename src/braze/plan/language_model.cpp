#include "braze/plan/language_model.h"

#include <algorithm>

#include "braze/plan/arena.h"
#include "braze/support/arithmetic.h"
#include "braze/support/error.h"
#include "braze/support/text.h"

namespace braze {
namespace {

// At the largest shape of each bucket that so many rows can reach.
int64_t largest_arena(const EntryPoint& entry, int64_t rows) {
  int64_t bytes = 0;
  for (const Bucket& bucket : entry.buckets) {
    const int64_t reached = std::min(bucket.max_rows.value_or(rows), rows);
    bytes = std::max(bytes, plan_arena(bucket, symbols_for_rows(entry, reached)).bytes);
    if (reached == rows) break;
  }
  return bytes;
}

}  // namespace

const EntryPoint& entry_named(const Plan& plan, std::string_view name) {
  const auto found = std::ranges::find(plan.entry_points, name, &EntryPoint::name);
  if (found == plan.entry_points.end()) {
    fail("the model has no entry point {}. Its entry points are: {}.", in_quotes(name),
         join(plan.entry_points, ", ", [](const EntryPoint& entry) { return in_quotes(entry.name); }));
  }
  return *found;
}

const LanguageModel& language_model_of(const Plan& plan) {
  if (!plan.language_model) {
    fail("this is no language model, since it wasn't compiled from a checkpoint folder. Use `run` on its inputs.");
  }
  return *plan.language_model;
}

bool has_full_sampler(const Plan& plan) { return entry_named(plan, kSampleEntry).inputs.size() > kSettingsInput + 1; }

void refuse_language_model(const Plan& plan) {
  if (plan.language_model) {
    fail("this is a language model, which takes token ids rather than tensors. Use `generate`, `logits` or `session`.");
  }
}

int64_t most_rows(const EntryPoint& entry) { return entry.inputs.at(0).type.shape.at(0).bounds().max; }

SymbolValues symbols_for_rows(const EntryPoint& entry, int64_t rows) {
  SymbolValues symbols;
  for (const SymbolInfo& symbol : entry.symbols) symbols[symbol.name] = rows;
  return symbols;
}

int64_t bytes_of_rows(const TensorType& type, int64_t rows) {
  TensorType part = type;
  part.shape.at(0) = rows;
  return byte_size(part, {});
}

GenerationMemory::GenerationMemory(const Plan& plan, int64_t sequences) {
  const EntryPoint& prefill = entry_named(plan, kPrefillEntry);
  const EntryPoint& decode = entry_named(plan, kDecodeEntry);
  const EntryPoint& head = entry_named(plan, kHeadEntry);
  for (const State& state : plan.states) {
    cache = checked_add(cache, round_up(bytes_of_rows(state.type, sequences), kArenaAlignment));
  }
  arena = std::max({largest_arena(prefill, most_rows(prefill)), largest_arena(decode, sequences),
                    largest_arena(head, most_rows(head))});
  hidden = bytes_of_rows(prefill.outputs.at(0).type, most_rows(prefill));
  head_input = bytes_of_rows(head.inputs.at(0).type, most_rows(head));
  logits = bytes_of_rows(decode.outputs.at(0).type, sequences);
}

int64_t weight_bytes(const Plan& plan) {
  int64_t bytes = 0;
  for (const Weight& weight : plan.weights) bytes += weight.bytes;
  return bytes;
}

}  // namespace braze
