// One sequence whose KV cache lasts between calls, as a chat's does.
#pragma once

#include <memory>
#include <optional>
#include <span>

#include "braze/runtime/generate_options.h"
#include "braze/support/tensor.h"

namespace braze {

class LazyEngine;

// From Model::session. For one thread at a time. It keeps the model's weights alive.
class Session {
 public:
  Session(std::shared_ptr<LazyEngine> engine, std::string cache_salt);
  Session(Session&&) noexcept;
  Session& operator=(Session&&) noexcept;
  ~Session();

  // All that were appended or generated.
  const TokenIds& ids() const;
  int64_t length() const { return std::ssize(ids()); }

  // Runs the model on `ids`, and waits. If it fails, the session is as it was.
  void append(std::span<const int64_t> ids, const InterruptCheck& check_interrupt = {});
  // Keeps the first `length` tokens.
  void truncate(int64_t length);
  // For the token after the last: f32[vocabulary].
  Tensor logits();

  // These append what they generate. A step is one token, and fails if the context is full.
  int64_t step(const Sampling& sampling = {});
  Completion generate(const GenerateOptions& options = {}, const TokenCallback& on_token = {});

  // The same for a caller that pulls. The engine runs ahead, and the session gets only the tokens that are taken. Any
  // of the five calls above cancels it, as does another start. `more` is appended first, with no wait.
  void start(const GenerateOptions& options, std::span<const int64_t> more = {});
  std::optional<int64_t> next();
  void cancel();
  const Completion& completion() const;  // so far
  FinishReason finish_reason() const { return completion().reason; }

  // Of the model's steps since the session began, which others may share.
  LaunchCounters counters() const;

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace braze
