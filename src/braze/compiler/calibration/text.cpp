#include "braze/compiler/calibration/text.h"

#include <algorithm>
#include <numeric>
#include <random>

#include "braze/frontends/checkpoint/import.h"
#include "braze/runtime/generation/calls.h"
#include "braze/support/arithmetic.h"

namespace braze {
namespace {

constexpr int64_t kLongestSample = 192;
constexpr int64_t kFewestSequences = 12;

// Vocabularies start with special tokens and bytes, and then go from common words to rare ones.
int64_t common_id(int64_t vocabulary, std::mt19937_64& random) {
  const int64_t end = std::min<int64_t>(vocabulary, 8000);
  const int64_t first = end / 16;
  return first + static_cast<int64_t>(random() % static_cast<uint64_t>(end - first));
}

Tensor integers(const std::vector<int64_t>& values) {
  return Tensor::from_integers(DType::kI32, {std::ssize(values)}, values);
}

Tensor counting_to(Extents extents) {
  std::vector<int64_t> values(element_count(extents));
  std::iota(values.begin(), values.end(), 0);
  return Tensor::from_integers(DType::kI32, std::move(extents), values);
}

Batch step_of(std::span<const std::span<const int64_t>> sequences, const LanguageModel& model, int64_t page_tokens) {
  std::vector<int64_t> ids;
  std::vector<int64_t> positions;
  std::vector<int64_t> starts{0};
  std::vector<int64_t> lengths;
  std::vector<int64_t> are_long;
  for (const std::span<const int64_t> sequence : sequences) {
    ids.insert(ids.end(), sequence.begin(), sequence.end());
    for (int64_t i = 0; i < std::ssize(sequence); ++i) positions.push_back(i);
    are_long.resize(ids.size(), std::ssize(sequence) > model.short_context.value_or(INT64_MAX) ? 1 : 0);
    starts.push_back(std::ssize(ids));
    lengths.push_back(std::ssize(sequence));
  }
  const Tensor table = counting_to({std::ssize(lengths), ceil_divide(std::ranges::max(lengths), page_tokens)});
  Batch step{integers(ids), integers(positions),           integers(starts), integers(lengths),
             table,         counting_to({std::ssize(ids)})};
  if (model.short_context) step.push_back(integers(are_long));
  if (model.window) step.push_back(table);
  return step;
}

}  // namespace

int64_t longest_sample(const LanguageModel& model) { return std::min(model.max_context, kLongestSample); }

SampledText sample_text(const Model& model, std::optional<int64_t> start_id, int64_t tokens, uint64_t seed,
                        const Reporter& reporter) {
  const int64_t length =
      std::min({longest_sample(model.language_model()), model.capacity().max_context, tokens / kFewestSequences});
  std::mt19937_64 random(seed);
  SampledText result;
  std::vector<engine::Request> requests;
  for (int64_t i = 0; i < ceil_divide(tokens, length); ++i) {
    TokenIds& ids = result.text.emplace_back();
    if (start_id && i % 3 != 2) ids.push_back(*start_id);
    if (ids.empty() || (i % 3 == 1 && length > 1)) ids.push_back(common_id(model.language_model().vocabulary, random));
    requests.push_back({.prompt = ids,
                        .max_new_tokens = length - std::ssize(ids),
                        .sampling = {.seed = seed + static_cast<uint64_t>(i)},
                        .stop_ids = TokenIds()});
  }
  EventReader reader(model.engine());
  reader.client().submit_all(std::move(requests));
  int64_t sampled = 0;
  for (size_t unfinished = result.text.size(); unfinished > 0;) {
    const engine::Event event = reader.next([&] { reporter.progress("sampling text", sampled, tokens); });
    if (event.id) result.text[event.request].push_back(*event.id);
    sampled = std::min(sampled + 1, tokens);
    if (event.reason == FinishReason::kFailed) result.error = event.error;
    if (event.reason != FinishReason::kUnfinished) --unfinished;
  }
  return result;
}

void check_text(const Text& text, const LanguageModel& model) {
  for (const TokenIds& ids : text) {
    if (ids.empty()) fail("a sequence of the text is empty. Give each at least one id.");
    for (const int64_t id : ids) {
      if (id >= 0 && id < model.vocabulary) continue;
      fail("the text has the id {}, and the model's are 0 to {}. Use its own tokenizer.", id, model.vocabulary - 1);
    }
  }
}

std::vector<Batch> steps_of(const Text& text, const LanguageModel& model, std::span<const SymbolInfo> symbols) {
  const auto longest = static_cast<size_t>(std::min(model.context_limit.value_or(model.max_context), kMostStepTokens));
  std::vector<Batch> steps;
  std::vector<std::span<const int64_t>> sequences;
  size_t tokens = 0;
  for (const std::span<const int64_t> ids : text) {
    for (size_t first = 0; first < ids.size(); first += longest) {
      const std::span<const int64_t> piece = ids.subspan(first, std::min(longest, ids.size() - first));
      if (tokens + piece.size() > kMostStepTokens) {
        steps.push_back(step_of(std::exchange(sequences, {}), model, page_tokens_of(symbols)));
        tokens = 0;
      }
      sequences.push_back(piece);
      tokens += piece.size();
    }
  }
  steps.push_back(step_of(sequences, model, page_tokens_of(symbols)));
  return steps;
}

}  // namespace braze
