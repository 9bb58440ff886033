#include "braze/profiler/timed_inputs.h"

#include <algorithm>
#include <array>
#include <memory>

#include "braze/plan/language_model.h"
#include "braze/plan/step_abi.h"
#include "braze/runtime/sample_inputs.h"
#include "braze/support/arithmetic.h"
#include "braze/support/text.h"

namespace braze {
namespace {

// What `--entry` names, and its one dimension.
struct Part {
  std::string_view name;
  std::string_view dimension;
};
constexpr std::array<Part, 4> kParts{
    {{kPrefillEntry, "tokens"}, {kDecodeEntry, "batch"}, {kSampleEntry, "batch"}, {kHeadEntry, "rows"}}};

const Part& part_named(const LanguageModel& model, std::string_view name) {
  const std::span parts = std::span(kParts).first(kParts.size() - (is_paged(model) ? 1 : 0));
  const auto found = std::ranges::find(parts, name, &Part::name);
  if (found != parts.end()) return *found;
  fail("--entry can't be {}. Give one of {}.{}", in_quotes(name),
       join(parts, ", ", [](const Part& part) { return in_quotes(part.name); }),
       name == kHeadEntry ? " The head is part of 'decode', and of 'prefill' with --dim rows=N." : "");
}

int64_t choose_size(const Plan& plan, const Part& part, const EntryPoint& entry, const SymbolValues& dims) {
  constexpr int64_t kUsualPrompt = 128;
  const LanguageModel& model = language_model_of(plan);
  const bool is_batch = part.dimension == "batch";
  const int64_t most = is_batch ? std::min(model.max_sequences, most_rows(entry)) : most_rows(entry);
  for (const auto& [name, size] : dims) {
    if (name != part.dimension) {
      fail("{} has no dimension {}. Its dimension is {}.", part.name, in_quotes(name), in_quotes(part.dimension));
    }
    if (size >= 1 && size <= most) return size;
    fail(
        "{} is {}, but must be at least 1 and at most {}{}.", in_quotes(name), size, most,
        is_batch && most == model.max_sequences ? fmt::format(" (it was compiled with --max-sequences {})", most) : "");
  }
  return part.name == kPrefillEntry ? std::min(kUsualPrompt, model.max_context) : 1;
}

void fill(Tensor& tensor, const auto& value_at) {
  std::vector<int64_t> values(tensor.size());
  for (int64_t i = 0; i < tensor.size(); ++i) values[i] = value_at(i);
  tensor = Tensor::from_integers(tensor.dtype(), tensor.extents(), values);
}

void make_greedy(TimedInputs& timed, bool paged) {
  if (!paged) {
    timed.inputs.at(3) = Tensor::from_doubles(DType::kF64, {3}, std::array{0.0, 0.0, 1.0});
    return;
  }
  Tensor& settings = timed.inputs.at(1);
  std::uninitialized_fill_n(settings.mutable_data<RowSettings>(), settings.extents().front(), RowSettings());
}

// The inputs of `forward` after its ids. Each sequence has pages of its own.
void place_in_pages(TimedInputs& timed, const LanguageModel& model) {
  const int64_t tokens = timed.new_tokens;
  fill(timed.inputs.at(1), [&](int64_t token) { return timed.cached + token % tokens; });
  fill(timed.inputs.at(2), [&](int64_t sequence) { return sequence * tokens; });
  fill(timed.inputs.at(3), [&](int64_t) { return timed.cached + tokens; });
  fill(timed.inputs.at(4), [&](int64_t block) { return block; });
  const int64_t first_output = timed.sequences * tokens - timed.inputs.at(5).size();
  fill(timed.inputs.at(5), [&](int64_t row) { return first_output + row; });
  if (model.short_context) fill(timed.inputs.at(6), [](int64_t) { return 0; });
  if (model.window) timed.inputs.back() = timed.inputs[4];
}

}  // namespace

TimedInputs language_inputs(const Plan& plan, std::string_view name, const SymbolValues& dims, int64_t cached) {
  const LanguageModel& model = language_model_of(plan);
  const Part& part = part_named(model, name);
  const bool has_cache = name == kPrefillEntry || name == kDecodeEntry;
  const EntryPoint& entry = entry_named(plan, has_cache && is_paged(model) ? kForwardEntry : name);
  SymbolValues sizes = dims;
  const auto head_rows = is_paged(model) && name == kPrefillEntry ? sizes.extract("rows") : SymbolValues::node_type();
  const int64_t size = choose_size(plan, part, entry, sizes);
  const int64_t outputs = name == kDecodeEntry ? size : head_rows ? head_rows.mapped() : 0;
  if (outputs < 0 || outputs > size) fail("'rows' is {}, but must be from 0 to the {} tokens.", outputs, size);
  TimedInputs timed{.entry = &entry, .name = std::string(name), .dims = {{std::string(part.dimension), size}}};
  if (head_rows) timed.dims["rows"] = outputs;
  if (!has_cache) {
    if (cached != 0) fail("the entry point {} reads no KV cache. Leave --cached out.", in_quotes(name));

    timed.inputs = sample_inputs(entry, symbols_for_rows(entry, size));
    if (name == kSampleEntry) make_greedy(timed, is_paged(model));
    return timed;
  }

  timed.sequences = name == kDecodeEntry ? size : 1;
  timed.new_tokens = size / timed.sequences;
  timed.cached = cached;
  if (cached < 0) fail("--cached is {}. Give 0 or more.", cached);
  if (cached > model.max_context - timed.new_tokens) {
    fail(
        "{} tokens cached and {} new are past the model's context of {}. Give fewer, or compile with a larger "
        "--max-context.",
        cached, timed.new_tokens, model.max_context);
  }
  const int64_t blocks = ceil_divide(cached + timed.new_tokens, page_tokens(plan));
  timed.pages = timed.sequences * blocks;
  if (is_paged(model)) {
    timed.inputs = sample_inputs(entry, StepShape{size, timed.sequences, outputs, blocks, timed.pages}.symbols());
    place_in_pages(timed, model);
  } else {
    timed.inputs = sample_inputs(entry, symbols_for_rows(entry, size));
    fill(timed.inputs.at(1), [&](int64_t i) { return i % 2 == 0 ? i / 2 : cached; });
  }
  return timed;
}

}  // namespace braze
