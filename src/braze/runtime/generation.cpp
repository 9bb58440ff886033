#include "braze/runtime/generation.h"

#include <algorithm>
#include <random>

namespace braze {
namespace {

// Enough to ride out a late wake-up of the host, at the price of as many steps wasted after a stop.
constexpr int64_t kGpuStepsAhead = 2;

uint64_t seed_for(const Sampling& sampling) {
  if (sampling.seed) return *sampling.seed;
  thread_local std::random_device entropy;
  return std::uniform_int_distribution<uint64_t>()(entropy);
}

}  // namespace

Generation::Generation(Decoder& decoder, std::span<Transcript> transcripts, GenerateOptions options)
    : decoder_(decoder),
      transcripts_(transcripts),
      options_(std::move(options)),
      stop_ids_(options_.stop_ids.value_or(decoder.model().stop_ids)),
      steps_ahead_(options_.steps_ahead.value_or(decoder.is_gpu() ? kGpuStepsAhead : 0)) {
  for (size_t prompt = 0; prompt < transcripts.size(); ++prompt) {
    TokenIds& ids = transcripts[prompt].ids;
    progress_.push_back({.prompt_length = std::ssize(ids), .seed = seed_for(options_.sampling)});
    ids.reserve(ids.size() + tokens_left(prompt));
    finish_if_at_limit(prompt);
  }
  for (int64_t sequence = decoder.sequences(); sequence-- > 0;) free_sequences_.push_back(sequence);
}

std::optional<Token> Generation::next() {
  try {
    return advance();
  } catch (...) {
    cancel();
    throw;
  }
}

void Generation::cancel() {
  for (Progress& progress : progress_) {
    if (progress.reason == FinishReason::kUnfinished) progress.reason = FinishReason::kCancelled;
  }
}

std::vector<Completion> Generation::finish(const TokenCallback& on_token) {
  while (const std::optional<Token> token = next()) {
    if (on_token && !on_token(*token)) cancel();
  }
  std::vector<Completion> completions;
  for (size_t prompt = 0; prompt < transcripts_.size(); ++prompt) {
    const TokenIds& ids = transcripts_[prompt].ids;
    completions.push_back({TokenIds(ids.begin() + progress_[prompt].prompt_length, ids.end()), reason(prompt)});
  }
  return completions;
}

std::optional<Token> Generation::advance() {
  while (true) {
    while (rows_unread_ > 0) {
      const size_t row = batch_.size() - rows_unread_--;
      if (!is_finished(batch_[row])) return accept(batch_[row], row);
    }
    if (receive_step()) continue;
    drop_finished();
    while (first_waiting_ < transcripts_.size() && !free_sequences_.empty()) {
      if (const size_t prompt = first_waiting_++; !is_finished(prompt)) return admit(prompt);
    }
    if (batch_.empty()) return std::nullopt;
    set_batch();
  }
}

// False once the batch has had all its steps that anyone needs.
bool Generation::receive_step() {
  const auto finished = std::ranges::count_if(batch_, [&](size_t prompt) { return is_finished(prompt); });
  if (finished > 0) steps_allowed_ = 0;
  if (finished == std::ssize(batch_)) steps_unread_ = 0;
  for (; steps_allowed_ > 0 && steps_unread_ <= steps_ahead_; --steps_allowed_, ++steps_unread_) {
    latest_work_ = decoder_.step();
  }
  if (steps_unread_ == 0) return false;
  if (options_.check_interrupt) options_.check_interrupt();
  decoder_.wait_for(latest_work_ - --steps_unread_);
  rows_unread_ = batch_.size();
  return true;
}

void Generation::drop_finished() {
  for (const size_t prompt : batch_) {
    if (is_finished(prompt)) free_sequences_.push_back(progress_[prompt].sequence);
  }
  std::erase_if(batch_, [&](size_t prompt) { return is_finished(prompt); });
}

Token Generation::admit(size_t prompt) {
  if (options_.check_interrupt) options_.check_interrupt();
  progress_[prompt].sequence = free_sequences_.back();
  free_sequences_.pop_back();
  batch_.push_back(prompt);
  decoder_.catch_up(transcripts_[prompt], progress_[prompt].sequence, options_.check_interrupt);
  decoder_.set_batch(std::array{row_of(prompt)}, options_.sampling);
  decoder_.wait_for(decoder_.sample());
  return accept(prompt, 0);
}

void Generation::set_batch() {
  rows_.clear();
  steps_allowed_ = INT64_MAX;
  for (const size_t prompt : batch_) {
    rows_.push_back(row_of(prompt));
    steps_allowed_ = std::min(steps_allowed_, tokens_left(prompt));
  }
  decoder_.set_batch(rows_, options_.sampling);
}

Token Generation::accept(size_t prompt, size_t row) {
  Transcript& transcript = transcripts_[prompt];
  const int64_t length = std::ssize(transcript.ids);
  const int64_t id = decoder_.token(row, length);
  if (id < 0) {
    fail(
        "the logits after {} tokens{} hold NaN or infinity, so no token can be chosen. Check the checkpoint's weights; "
        "if the model overflows f16, compile with --precision bf16 or f32.",
        length, transcripts_.size() == 1 ? "" : fmt::format(" of prompt {}", prompt));
  }
  transcript.ids.push_back(id);
  transcript.cached = length;
  transcript.has_logits = false;
  finish_if_at_limit(prompt);
  if (std::ranges::count(stop_ids_, id) != 0) progress_[prompt].reason = FinishReason::kStopId;
  return {prompt, id};
}

void Generation::finish_if_at_limit(size_t prompt) {
  if (tokens_left(prompt) > 0) return;
  const int64_t generated = std::ssize(transcripts_[prompt].ids) - progress_[prompt].prompt_length;
  progress_[prompt].reason =
      generated == options_.max_new_tokens ? FinishReason::kMaxNewTokens : FinishReason::kContextFull;
}

int64_t Generation::tokens_left(size_t prompt) const {
  const int64_t length = std::ssize(transcripts_[prompt].ids);
  return std::min(options_.max_new_tokens - (length - progress_[prompt].prompt_length),
                  decoder_.model().max_context - length);
}

Decoder::Row Generation::row_of(size_t prompt) const {
  const TokenIds& ids = transcripts_[prompt].ids;
  return {progress_[prompt].sequence, std::ssize(ids) - 1, ids.back(), progress_[prompt].seed, ids};
}

}  // namespace braze
