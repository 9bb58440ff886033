#include "braze/runtime/session.h"

#include <algorithm>

#include "braze/runtime/decoder_pool.h"
#include "braze/runtime/generation.h"

namespace braze {

struct Session::Parts {
  DecoderPool::Lease decoder;
  Transcript transcript;
  std::optional<Generation> generation;  // the latest

  void refuse_if_empty() const {
    if (transcript.ids.empty()) fail("the session is empty. Append at least one id first.");
  }

  Generation& start(const GenerateOptions& options) {
    check_options(options, decoder->plan());
    refuse_if_empty();
    return generation.emplace(*decoder, std::span(&transcript, 1), options);
  }
};

Session::Session(DecoderPool& pool) : parts_(std::make_unique<Parts>(Parts{pool.take(1, 1)})) {}
Session::Session(Session&&) noexcept = default;
Session& Session::operator=(Session&&) noexcept = default;
Session::~Session() = default;

const TokenIds& Session::ids() const { return parts_->transcript.ids; }

void Session::append(std::span<const int64_t> ids, const InterruptCheck& check_interrupt) {
  const int64_t held = length();
  if (!ids.empty()) check_prompt(ids, parts_->decoder->model(), "the prompt", held);
  cancel();
  if (ids.empty()) return;
  const TokenIds added(ids.begin(), ids.end());  // they may be the session's own
  Transcript& transcript = parts_->transcript;
  transcript.ids.insert(transcript.ids.end(), added.begin(), added.end());
  transcript.has_logits = false;
  try {
    parts_->decoder->catch_up(transcript, 0, check_interrupt);
    parts_->decoder->synchronize();
  } catch (...) {
    truncate(held);
    throw;
  }
}

void Session::truncate(int64_t length) {
  if (length < 0 || length > this->length()) {
    fail("the session can't be truncated to {} tokens, as it has {}. Give a length from 0 to that.", length,
         this->length());
  }
  cancel();
  if (length == this->length()) return;
  Transcript& transcript = parts_->transcript;
  transcript.ids.resize(length);
  transcript.cached = std::min(transcript.cached, length);
  transcript.has_logits = false;
}

Tensor Session::logits() {
  parts_->refuse_if_empty();
  cancel();
  parts_->decoder->catch_up(parts_->transcript, 0, {});
  return parts_->decoder->last_logits();
}

int64_t Session::step(const Sampling& sampling) {
  if (const std::optional<Token> token = parts_->start({.max_new_tokens = 1, .sampling = sampling}).next()) {
    return token->id;
  }
  fail("the session has filled the model's context of {} tokens. Truncate it, or compile with a larger --max-context.",
       length());
}

Completion Session::generate(const GenerateOptions& options, const TokenCallback& on_token) {
  return parts_->start(options).finish(on_token).front();
}

void Session::start(const GenerateOptions& options) { parts_->start(options); }

std::optional<int64_t> Session::next() {
  const std::optional<Token> token = parts_->generation ? parts_->generation->next() : std::nullopt;
  return token ? std::optional(token->id) : std::nullopt;
}

void Session::cancel() {
  if (parts_->generation) parts_->generation->cancel();
}

FinishReason Session::finish_reason() const {
  return parts_->generation ? parts_->generation->reason(0) : FinishReason::kUnfinished;
}

const LaunchCounters& Session::counters() const { return parts_->decoder->counters(); }

}  // namespace braze
