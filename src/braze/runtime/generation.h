// Continues some transcripts, a token at a time, while the device runs a few steps ahead.
//
// As many as the decoder has sequences make a batch. One that finishes leaves it, and the next takes its place in the
// cache. Steps past a stop are simply never read: they wrote to the cache only past that transcript's end, and none
// is enqueued that would pass a transcript's limit.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "braze/runtime/decoder.h"

namespace braze {

class Generation {
 public:
  // The transcripts and options have been checked. Nothing else may use the decoder or them until this is dropped,
  // which it may be at any time. The first transcript is the cache's first sequence, and no other has begun.
  Generation(Decoder& decoder, std::span<Transcript> transcripts, GenerateOptions options);

  // Appends it to its transcript too. Nothing once all have finished. If it throws, they are cancelled.
  std::optional<Token> next();
  void cancel();
  // Calls next to the end, or until `on_token`, which may be empty, cancels.
  std::vector<Completion> finish(const TokenCallback& on_token);

  FinishReason reason(size_t prompt) const { return progress_[prompt].reason; }

 private:
  struct Progress {
    int64_t prompt_length = 0;
    int64_t sequence = 0;
    uint64_t seed = 0;
    FinishReason reason = FinishReason::kUnfinished;
  };

  std::optional<Token> advance();
  bool receive_step();
  void drop_finished();
  Token admit(size_t prompt);
  void set_batch();
  Token accept(size_t prompt, size_t row);

  bool is_finished(size_t prompt) const { return reason(prompt) != FinishReason::kUnfinished; }
  void finish_if_at_limit(size_t prompt);
  int64_t tokens_left(size_t prompt) const;
  Decoder::Row row_of(size_t prompt) const;

  Decoder& decoder_;
  std::span<Transcript> transcripts_;
  GenerateOptions options_;
  TokenIds stop_ids_;
  int64_t steps_ahead_;
  std::vector<Progress> progress_;
  size_t first_waiting_ = 0;
  std::vector<int64_t> free_sequences_;

  std::vector<size_t> batch_;  // the prompt of each row
  std::vector<Decoder::Row> rows_;
  int64_t steps_allowed_ = 0;  // more, before the batch must change
  int64_t steps_unread_ = 0;
  int64_t latest_work_ = 0;
  size_t rows_unread_ = 0;  // of the step that came last
};

}  // namespace braze
