#include "braze/plan/language_model.h"

#include <algorithm>

#include "braze/plan/arena.h"
#include "braze/support/arithmetic.h"
#include "braze/support/error.h"
#include "braze/support/text.h"

namespace braze {
namespace {

constexpr int kPageTokensAxis = 3;  // of [pages, 2, K/V heads, tokens, head size]

// At the largest shape of each bucket that so many rows can reach.
int64_t largest_arena(const EntryPoint& entry, int64_t rows, const auto& symbols_for) {
  int64_t bytes = 0;
  for (const Bucket& bucket : entry.buckets) {
    const int64_t reached = std::min(bucket.max_rows.value_or(rows), rows);
    bytes = std::max(bytes, plan_arena(bucket, symbols_for(reached)).bytes);
    if (reached == rows) break;
  }
  return bytes;
}

int64_t paged_working_bytes(const Plan& plan, int64_t sequences, int64_t blocks) {
  const EntryPoint& forward = entry_named(plan, kForwardEntry);
  const int64_t outputs = most_outputs(sequences);
  const int64_t logits = bytes_of_rows(forward.outputs.at(0).type, outputs);
  const int64_t arena = largest_arena(forward, most_rows(forward), [&](int64_t tokens) {
    return StepShape{tokens, std::min(tokens, sequences), std::min(tokens, outputs), blocks}.symbols();
  });
  // The sampler has a copy of the logits in the same arena.
  return logits + std::max(arena, logits) + sequences * blocks * size_of(DType::kI32);
}

int64_t slab_working_bytes(const Plan& plan, int64_t sequences) {
  int64_t bytes = 0;
  for (const std::string_view name : {kPrefillEntry, kDecodeEntry, kHeadEntry}) {
    const EntryPoint& entry = entry_named(plan, name);
    const int64_t rows = name == kDecodeEntry ? sequences : most_rows(entry);
    bytes += largest_arena(entry, rows, [&](int64_t reached) { return symbols_for_rows(entry, reached); });
    bytes += bytes_of_rows(entry.outputs.at(0).type, rows);
  }
  return bytes;
}

void check_limit(std::string_view name, int64_t asked, int64_t most, std::string_view why) {
  if (asked < 0) fail("{} is {}. Give 1 or more.", name, asked);
  if (asked > most) fail("{} is {}, but can be at most {}: {}.", name, asked, most, why);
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

void refuse_language_model(const Plan& plan) {
  if (plan.language_model) {
    fail("this is a language model, which takes token ids rather than tensors. Use `generate`, `logits` or `session`.");
  }
}

const EntryPoint& main_entry(const Plan& plan) {
  if (!plan.language_model) return plan.entry_points.front();
  return entry_named(plan, is_paged(*plan.language_model) ? kForwardEntry : kDecodeEntry);
}

SymbolValues StepShape::symbols() const {
  return {{"tokens", tokens}, {"sequences", sequences}, {"outputs", outputs}, {"blocks", blocks}, {"pages", pages}};
}

Capacity choose_capacity(const Plan& plan, const Capacity& asked) {
  const LanguageModel& model = language_model_of(plan);
  const bool paged = is_paged(model);
  constexpr const char* kFixed = "this artifact is of the first release, which fixed it. Compile the model again";
  const int64_t most_sequences = most_rows(main_entry(plan));
  check_limit("max_context", asked.max_context, model.context_limit.value_or(model.max_context),
              paged ? "the model was made for no more tokens" : kFixed);
  check_limit("max_sequences", asked.max_sequences, most_sequences, paged ? "a step has no more tokens" : kFixed);
  // A paged model keeps one page for padding.
  check_limit("kv_cache_tokens", asked.kv_cache_tokens, (most_pages(plan) - (paged ? 1 : 0)) * page_tokens(plan),
              paged ? "the kernels address no more" : kFixed);
  Capacity chosen = asked;
  if (chosen.max_context == 0) chosen.max_context = model.max_context;
  if (chosen.max_sequences == 0) chosen.max_sequences = std::min(model.max_sequences, most_sequences);
  if (chosen.kv_cache_tokens != 0) chosen.max_context = std::min(chosen.max_context, chosen.kv_cache_tokens);
  return chosen;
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

int64_t page_tokens(const Plan& plan) {
  const LanguageModel& model = language_model_of(plan);
  if (!is_paged(model)) return model.max_context;
  return std::ranges::find_if(plan.states, is_kv_cache)->type.shape[kPageTokensAxis].value();
}

PageKind page_kind(const Plan& plan, const State& state) {
  return state.window && plan.language_model && plan.language_model->window ? PageKind::kWindow : PageKind::kGlobal;
}

int64_t page_bytes(const Plan& plan, std::optional<PageKind> kind) {
  int64_t bytes = 0;
  for (const State& state : plan.states) {
    if (!kind || page_kind(plan, state) == *kind) bytes = checked_add(bytes, bytes_of_rows(state.type, 1));
  }
  return bytes;
}

int64_t most_window_pages(const Plan& plan, int64_t sequences) {
  // A window starts and ends within pages, and is kept from before the steps under way and their drafts.
  constexpr int64_t kSlack = 3;
  const std::optional<int64_t> window = language_model_of(plan).window;
  if (!window) return 0;
  return checked_add(checked_multiply(sequences, ceil_divide(*window, page_tokens(plan)) + kSlack),
                     ceil_divide(most_rows(main_entry(plan)), page_tokens(plan)));
}

int64_t most_pages(const Plan& plan) { return plan.states.at(0).type.shape.at(0).bounds().max; }

int64_t most_outputs(int64_t sequences) {
  constexpr int64_t kScoredRows = 256;  // of a prompt whose every token's logits are wanted
  return std::max(sequences, kScoredRows);
}

GenerationMemory::GenerationMemory(const Plan& plan, int64_t sequences, int64_t context) {
  const int64_t blocks = ceil_divide(context, page_tokens(plan));
  const int64_t pages = checked_multiply(sequences, blocks);
  cache = checked_add(
      checked_multiply(pages, page_bytes(plan, PageKind::kGlobal)),
      checked_multiply(std::min(pages, most_window_pages(plan, sequences)), page_bytes(plan, PageKind::kWindow)));
  sequences = std::min(sequences, most_rows(main_entry(plan)));
  working = is_paged(language_model_of(plan)) ? paged_working_bytes(plan, sequences, blocks)
                                              : slab_working_bytes(plan, sequences);
}

int64_t weight_bytes(const Plan& plan) {
  int64_t bytes = 0;
  for (const Weight& weight : plan.weights) bytes += weight.bytes;
  return bytes;
}

}  // namespace braze
