// A model with no weights. A page's slot holds a hash of all the tokens up to it, and the next token depends on every
// slot, so any page that is stale, shared wrongly or misplaced changes the answer. So does a window page that differs
// from the global one.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <random>

#include "braze/engine/model_runner.h"
#include "braze/support/hash.h"

namespace braze::engine {

constexpr int64_t kVocabulary = 23;
constexpr int64_t kPageTokens = 4;
constexpr int64_t kContext = 64;
constexpr int64_t kPoison = kVocabulary - 1;  // gives NaN logits. It is never chosen

inline ModelTraits toy_traits() { return {.vocabulary = kVocabulary, .max_context = kContext, .most_steps_ahead = 3}; }

inline int64_t token_for(uint64_t sum_of_slots) { return static_cast<int64_t>(sum_of_slots % kPoison); }

// What a request gets alone.
inline TokenIds continuation(const Request& request) {
  TokenIds ids = request.prompt;
  const int64_t end = std::min(std::ssize(ids) + request.max_new_tokens, kContext);
  uint64_t slot = 0;
  uint64_t sum = 0;
  for (int64_t position = 0; position + 1 < end; ++position) {
    sum += slot = hash_combine(slot + 1, ids[position]);
    if (position + 1 < std::ssize(ids)) continue;
    ids.push_back(token_for(sum));
    if (request.stop_ids && std::ranges::count(*request.stop_ids, ids.back()) != 0) break;
  }
  return {ids.begin() + std::ssize(request.prompt), ids.end()};
}

class ToyPool final : public PagePool {
 public:
  explicit ToyPool(int64_t most, int64_t cached = 1 << 20) : most_(most), cached_(cached) {}

  int64_t page_tokens() const override { return kPageTokens; }
  int64_t window() const override { return window_; }
  int64_t pages(PageKind kind) const override { return std::ssize(slots_[static_cast<size_t>(kind)]) / kPageTokens; }
  int64_t most_pages(PageKind kind) const override { return kind == PageKind::kGlobal ? most_ : most_in_windows_; }
  void grow(PageKind kind, int64_t pages) override {
    if (pages <= most_pages(kind)) shrink(kind, pages);
  }
  bool grow_a_little(PageKind kind, int64_t pages) override {
    if (!is_slow_ || pages > most_pages(kind)) return false;
    grow(kind, this->pages(kind) + 1);
    return this->pages(kind) < pages;
  }
  void shrink(PageKind kind, int64_t pages) override { slots_[static_cast<size_t>(kind)].resize(pages * kPageTokens); }
  int64_t cache_pages() const override { return cached_; }
  std::string shortage(int64_t tokens) const override { return fmt::format("no room for {} tokens", tokens); }

  // It can grow by a page at a time.
  ToyPool& slow() {
    is_slow_ = true;
    return *this;
  }
  ToyPool& with_window(int64_t tokens, int64_t pages) {
    window_ = tokens;
    most_in_windows_ = pages;
    return *this;
  }
  uint64_t& slot(PageKind kind, const PageTable& table, int64_t position) {
    const int64_t block = position / kPageTokens;
    const int32_t page =
        kind == PageKind::kGlobal ? table.pages.at(block) : table.window_pages.at(block - table.window_start);
    return slots_[static_cast<size_t>(kind)].at(page * kPageTokens + position % kPageTokens);
  }

 private:
  bool is_slow_ = false;
  std::array<std::vector<uint64_t>, 2> slots_;
  int64_t window_ = 0;
  int64_t most_in_windows_ = 0;
  int64_t most_;
  int64_t cached_;
};

class ToyRunner : public ModelRunner {
 public:
  ToyRunner(ToyPool pool, const StepLimits& limits) : pool_(std::move(pool)), limits_(limits) {}

  Setup setup() const override { return {toy_traits(), limits_}; }
  PagePool& pool() override { return pool_; }

  void submit(const Step& step) override {
    std::vector<RowResult> results(step.outputs);
    for (const Piece& piece : step.pieces) run(piece, results);
    results_[step.number % kStepSlots] = std::move(results);
  }
  void wait(const Step& /*step*/) override {}
  const RowResult& result(const Step& step, int64_t row) const override {
    return results_[step.number % kStepSlots].at(row);
  }
  bool has_device() override { return true; }
  LaunchCounters counters() const override { return {}; }

 private:
  void run(const Piece& piece, std::vector<RowResult>& results) {
    const Sequence& sequence = *piece.sequence;
    const auto slot = [&](int64_t position) -> uint64_t& {
      return pool_.slot(PageKind::kGlobal, sequence.table, position);
    };
    uint64_t sum = 0;
    for (int64_t position = 0; position < piece.start; ++position) sum += slot(position);
    for (int64_t position = piece.start; position < piece.end(); ++position) {
      const int64_t id = position < std::ssize(sequence.ids)
                             ? sequence.ids[position]
                             : results_[piece.source.step % kStepSlots].at(piece.source.row).id;
      sum += slot(position) = hash_combine((position == 0 ? 0 : slot(position - 1)) + 1, id);
      if (pool_.window() > 0) pool_.slot(PageKind::kWindow, sequence.table, position) = slot(position);
      for (int64_t key = std::max<int64_t>(position + 1 - pool_.window(), 0); key < position; ++key) {
        sum += pool_.slot(PageKind::kWindow, sequence.table, key) ^ slot(key);
      }
      const int64_t output = position - (piece.end() - piece.outputs);
      if (output < 0 || piece.job->logits) continue;
      int64_t next = piece.job->samples_at(position) ? token_for(sum) : sequence.ids.at(position + 1);
      if (!piece.job->mask.empty()) next = std::countr_zero(static_cast<uint32_t>(piece.job->mask[0]));
      results.at(piece.first_row + output).id = static_cast<int>(id == kPoison ? -1 : next);
    }
    for (int64_t position = piece.end(); position % kPageTokens != 0; ++position) slot(position) = 0xBAD;
  }

  ToyPool pool_;
  StepLimits limits_;
  std::array<std::vector<RowResult>, kStepSlots> results_;
};

// Requests whose prompts often share a start.
class RandomRequests {
 public:
  explicit RandomRequests(uint64_t seed) : random_(seed) {}

  int64_t between(int64_t low, int64_t high) { return std::uniform_int_distribution(low, high)(random_); }

  Request after(TokenIds prompt) {
    for (int64_t left = between(1, 14); left > 0 && std::ssize(prompt) < kContext - 1; --left) {
      prompt.push_back(between(0, 1));
    }
    return {.prompt = std::move(prompt),
            .max_new_tokens = between(1, 24),
            .stop_ids = TokenIds{between(0, kPoison - 1)},
            .prompt_logprobs = between(0, 9) == 0 ? std::optional<int64_t>(0) : std::nullopt,
            .cache_salt = between(0, 5) == 0 ? "other" : "",
            .steps_ahead = between(0, 3)};
  }
  Request next() { return after(TokenIds(between(0, 3) * 7, between(0, 1))); }

 private:
  std::mt19937_64 random_;
};

}  // namespace braze::engine
