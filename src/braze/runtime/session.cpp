#include "braze/runtime/session.h"

#include "braze/runtime/generation/calls.h"
#include "braze/runtime/generation/lazy_engine.h"

namespace braze {

// The ids are kept here, and every request has them all. So the engine may drop the pages at any time, and a forked
// child's engine can take over.
struct Session::Parts {
  std::shared_ptr<LazyEngine> engine;
  std::string cache_salt;
  LaunchCounters at_start;
  std::optional<EventReader> reader;
  TokenIds ids;
  std::optional<Tensor> logits;  // after the last id

  // The latest stream.
  std::optional<engine::RequestId> stream;  // until it ends
  InterruptCheck check_interrupt;
  Completion completion;
  std::string error;  // that is to be raised after its last token

  EventReader& connect() {
    if (!reader || reader->client().engine().is_inherited()) reader.emplace(engine->get());
    return *reader;
  }
  const engine::ModelTraits& model() { return connect().client().engine().model(); }

  engine::Request request_with(std::span<const int64_t> more, const GenerateOptions& options) {
    if (!more.empty()) check_prompt(more, model(), "the prompt", std::ssize(ids));
    if (ids.empty() && more.empty()) fail("the session is empty. Append at least one id first.");
    if (!options.cache_salt.empty() && options.cache_salt != cache_salt) {
      fail("a session has one cache_salt for all its calls. Give it to `session`.");
    }
    engine::Request request = request_for(ids, options);
    request.prompt.insert(request.prompt.end(), more.begin(), more.end());
    request.cache_salt = cache_salt;
    request.is_session = true;
    return request;
  }

  void run_through(engine::Request request, const InterruptCheck& check) {
    request.logits = engine::Request::Logits::kLast;
    TokenIds all = request.prompt;
    logits = connect().logits(std::move(request), check).reshaped({model().vocabulary});
    ids = std::move(all);
  }
};

Session::Session(std::shared_ptr<LazyEngine> engine, std::string cache_salt) : parts_(std::make_unique<Parts>()) {
  parts_->engine = std::move(engine);
  parts_->cache_salt = std::move(cache_salt);
  parts_->at_start = parts_->connect().client().engine().counters();
}

Session::Session(Session&&) noexcept = default;
Session& Session::operator=(Session&&) noexcept = default;
Session::~Session() = default;

const TokenIds& Session::ids() const { return parts_->ids; }

void Session::append(std::span<const int64_t> ids, const InterruptCheck& check_interrupt) {
  if (ids.empty()) return cancel();
  engine::Request request = parts_->request_with(ids, {.max_new_tokens = 0});
  cancel();
  parts_->run_through(std::move(request), check_interrupt);
}

void Session::truncate(int64_t length) {
  if (length < 0 || length > this->length()) {
    fail("the session can't be truncated to {} tokens, as it has {}. Give a length from 0 to that.", length,
         this->length());
  }
  cancel();
  if (length == this->length()) return;
  parts_->ids.resize(length);
  parts_->logits.reset();
}

Tensor Session::logits() {
  cancel();
  if (!parts_->logits) parts_->run_through(parts_->request_with({}, {.max_new_tokens = 0}), {});
  const Tensor& kept = parts_->logits.value();
  Tensor copy(kept.dtype(), kept.extents());
  std::ranges::copy(kept.bytes(), copy.mutable_data());
  return copy;
}

int64_t Session::step(const Sampling& sampling) {
  start({.max_new_tokens = 1, .sampling = sampling});
  if (const std::optional<int64_t> id = next()) return *id;
  fail("the session has filled the model's context of {} tokens. Truncate it, or give a larger --max-context.",
       length());
}

Completion Session::generate(const GenerateOptions& options, const TokenCallback& on_token) {
  start(options);
  try {
    while (const std::optional<int64_t> id = next()) {
      if (on_token && !on_token({0, *id})) cancel();
    }
  } catch (...) {
    cancel();
    throw;
  }
  return completion();
}

void Session::start(const GenerateOptions& options, std::span<const int64_t> more) {
  engine::Request request = parts_->request_with(more, options);
  TokenIds all = request.prompt;
  // The engine cancels the one before.
  parts_->stream = parts_->connect().client().submit(std::move(request));
  if (!more.empty()) parts_->logits.reset();
  parts_->ids = std::move(all);
  parts_->check_interrupt = options.check_interrupt;
  parts_->completion = {};
  parts_->error.clear();
}

std::optional<int64_t> Session::next() {
  Parts& parts = *parts_;
  try {
    while (parts.stream) {
      if (!parts.error.empty()) fail("{}", parts.error);
      engine::Event event = parts.reader.value().next(parts.check_interrupt);
      if (event.request != parts.stream) continue;
      if (event.reason == FinishReason::kFailed) {
        parts.error = event.error;
        event.reason = FinishReason::kUnfinished;
      }
      if (event.reason != FinishReason::kUnfinished) parts.stream.reset();
      if (!add_to(parts.completion, event)) continue;
      parts.ids.push_back(parts.completion.ids.back());
      parts.logits.reset();
      return event.id;
    }
  } catch (...) {
    cancel();
    throw;
  }
  return std::nullopt;
}

void Session::cancel() {
  if (!parts_->stream) return;
  parts_->reader.value().client().cancel(*parts_->stream);
  parts_->stream.reset();
  parts_->completion.reason = FinishReason::kCancelled;
}

const Completion& Session::completion() const { return parts_->completion; }

LaunchCounters Session::counters() const {
  LaunchCounters counters = parts_->engine->counters();
  if (!parts_->reader.value().client().engine().is_inherited()) counters.add(parts_->at_start, -1);
  return counters;
}

}  // namespace braze
