#include "braze/engine/loop.h"

#include <algorithm>
#include <chrono>
#include <iterator>
#include <utility>

#include "braze/support/error.h"

namespace braze::engine {
namespace {

// After so long with nothing to do, the pool gives back what a burst of requests made it take.
constexpr std::chrono::seconds kIdleBeforeTrimming{5};

Logprobs logprobs_of(const RowResult& result, int64_t count) {
  Logprobs logprobs{result.logprob};
  for (int64_t i = 0; i < count && result.top_ids[i] >= 0; ++i) {
    logprobs.top.emplace_back(result.top_ids[i], result.top_logprobs[i]);
  }
  return logprobs;
}

std::string why_no_token(const Job& job, int64_t length) {
  return fmt::format(
      "the logits after {} tokens hold NaN or infinity{}, so no token can be chosen. Check the checkpoint's weights; "
      "if "
      "the model overflows f16, compile with --precision bf16 or f32.",
      length, job.biases_at(length - 1).empty() && job.mask.empty() ? "" : ", or the options forbid every token");
}

}  // namespace

Loop::Loop(std::unique_ptr<ModelRunner> runner, Speculation speculation)
    : runner_(std::move(runner)),
      blocks_(runner_->pool(), runner_->setup().caches_prefixes),
      scheduler_(runner_->setup().limits, blocks_, std::move(speculation)),
      thread_([this] { run(); }) {}

Loop::~Loop() {
  {
    const std::lock_guard lock(mutex_);
    is_ending_ = true;
  }
  has_commands_.notify_one();
  if (thread_.joinable()) thread_.join();
}

void Loop::halt() {
  {
    const std::lock_guard lock(mutex_);
    is_ending_ = is_halted_ = true;
  }
  has_commands_.notify_one();
  thread_.join();
}

void Loop::post(std::vector<Command> commands) {
  {
    const std::lock_guard lock(mutex_);
    std::ranges::move(commands, std::back_inserter(commands_));
  }
  has_commands_.notify_one();
}

GenerationCounters Loop::counters() const {
  const std::lock_guard lock(mutex_);
  return counters_;
}

void Loop::run() {
  while (take_commands()) {
    advance();
    deliver();
  }
}

// Waits for some if there is no work. False once there will be none.
bool Loop::take_commands() {
  std::unique_lock lock(mutex_);
  if (std::exchange(is_stalled_, false) || (under_way_.empty() && scheduler_.oldest() == nullptr)) {
    const auto is_wanted = [&] { return !commands_.empty() || is_ending_; };
    if (!has_commands_.wait_for(lock, kIdleBeforeTrimming, is_wanted)) {
      lock.unlock();
      blocks_.trim();
      lock.lock();
      has_commands_.wait(lock, is_wanted);
    }
    if (commands_.empty()) return false;
  }
  if (is_halted_) return false;
  const std::vector<Command> commands = std::exchange(commands_, {});
  lock.unlock();
  for (const Command& command : commands) obey(command);
  // Now, since the next step may take long.
  if (!commands.empty()) deliver();
  return true;
}

void Loop::obey(const Command& command) {
  if (command.kind == Command::Kind::kStart) return start(command.job);
  auto& unfinished = command.connection->unfinished;
  if (command.kind != Command::Kind::kClose) {
    const auto found = unfinished.find(command.request);
    if (found == unfinished.end()) return;
    Sequence& sequence = *found->second;
    if (command.kind == Command::Kind::kCancel) return finish(sequence, FinishReason::kCancelled);
    if (sequence.job->mask_end > std::ssize(sequence.ids)) return;  // it has no guide
    sequence.job->mask = command.mask;
    sequence.job->mask_end = std::ssize(sequence.ids);
    return;
  }
  while (!unfinished.empty()) finish(*unfinished.begin()->second, FinishReason::kCancelled);
  if (const auto session = std::exchange(command.connection->session, nullptr)) scheduler_.release(*session);
}

void Loop::start(const std::shared_ptr<Job>& job) {
  Connection& connection = *job->connection;
  if (job->is_session && !connection.session) connection.session = std::make_shared<Sequence>();
  const std::shared_ptr<Sequence> sequence = job->is_session ? connection.session : std::make_shared<Sequence>();
  if (sequence->job) finish(*sequence, FinishReason::kCancelled);
  if (!job->has_work()) {
    add_event(*job).reason = job->reason_at_end;
    return;
  }
  connection.unfinished.emplace(job->id, sequence);
  scheduler_.start(*sequence, job);
}

// Enqueues a step, and then waits for as many earlier ones as leave the device enough to do.
void Loop::advance() {
  Step step = scheduler_.schedule();
  if (step.pieces.empty() && under_way_.empty() && scheduler_.oldest() != nullptr && !scheduler_.has_paused()) {
    // One kind of page may have the memory that the other needs.
    blocks_.trim();
    step = scheduler_.schedule();
  }
  if (step.pieces.empty()) {
    if (!under_way_.empty()) return receive_oldest();
    is_stalled_ = scheduler_.has_paused();
    Sequence* const oldest = is_stalled_ ? nullptr : scheduler_.oldest();
    if (oldest != nullptr) finish(*oldest, FinishReason::kFailed, runner_->pool().shortage(oldest->length()));
    return;
  }
  try {
    runner_->submit(step);
  } catch (const std::exception& error) {
    // First, so that no token that arrives publishes a page that this step didn't write.
    fail_all_of(step, error.what());
    while (!under_way_.empty()) receive_oldest();
    return;
  }
  scheduler_.publish(step);
  const int64_t steps_ahead = under_way_.emplace_back(std::move(step)).steps_ahead;
  while (std::ssize(under_way_) > steps_ahead) receive_oldest();
}

void Loop::receive_oldest() {
  const Step step = std::move(under_way_.front());
  under_way_.pop_front();
  try {
    runner_->wait(step);
  } catch (const std::exception& error) {
    return fail_all_of(step, error.what());
  }
  for (const Piece& piece : step.pieces) {
    if (!piece.is_stale()) receive(step, piece);
  }
}

void Loop::receive(const Step& step, const Piece& piece) {
  const Job& job = *piece.job;
  Sequence& sequence = *piece.sequence;
  for (int64_t i = 0; i < piece.outputs && !job.logits; ++i) {
    const int64_t position = piece.end() - piece.outputs + i;
    const RowResult& result = runner_->result(step, piece.first_row + i);
    if (result.id < 0) return finish(sequence, FinishReason::kFailed, why_no_token(job, position + 1));
    Event& event = add_event(job);
    event.id = result.id;
    event.is_of_prompt = !job.samples_at(position);
    const int64_t logprobs = event.is_of_prompt ? job.prompt_logprobs.value_or(-1) : job.settings.logprobs;
    if (logprobs >= 0) event.logprobs = logprobs_of(result, logprobs);
    if (event.is_of_prompt) continue;
    bool was_guessed = false;
    if (piece.draft.empty()) {
      scheduler_.append(sequence, result.id);
    } else {
      was_guessed = scheduler_.verify(piece, i, result.id);
    }
    if (std::ranges::count(job.stop_ids, result.id) != 0) return finish(sequence, FinishReason::kStopId);
    if (!was_guessed && i + 1 < piece.outputs) return;
  }
  if (piece.end() == job.end) finish(sequence, job.reason_at_end);
}

void Loop::fail_all_of(const Step& step, const std::string& error) {
  has_lost_device_ = has_lost_device_ || !runner_->has_device();
  for (const Piece& piece : step.pieces) {
    if (!piece.is_stale()) finish(*piece.sequence, FinishReason::kFailed, error);
  }
}

void Loop::finish(Sequence& sequence, FinishReason reason, std::string error) {
  const std::shared_ptr<Job> job = sequence.job;
  // With its last token if that is still here, so that a stream's reader needn't ask again to learn of the end.
  std::vector<Event>& unsent = job->connection->unsent;
  Event& event = !unsent.empty() && unsent.back().request == job->id ? unsent.back() : add_event(*job);
  event.reason = reason;
  event.error = std::move(error);
  event.has_lost_device = has_lost_device_;
  if (reason == job->reason_at_end) event.logits = job->logits;
  scheduler_.stop(sequence);
  if (!job->is_session || reason == FinishReason::kFailed) scheduler_.release(sequence);
  job->connection->unfinished.erase(job->id);
}

Event& Loop::add_event(const Job& job) {
  std::vector<Event>& unsent = job.connection->unsent;
  if (unsent.empty()) to_wake_.push_back(job.connection);
  return unsent.emplace_back(Event{.request = job.id, .cached_tokens = job.cached_tokens.value_or(0)});
}

void Loop::deliver() {
  GenerationCounters counters = scheduler_.counters();
  counters.add(runner_->counters());
  counters.caches_allocated = counters.steps > 0 ? 1 : 0;
  {
    const std::lock_guard lock(mutex_);
    counters_ = counters;
  }
  for (const std::shared_ptr<Connection>& connection : to_wake_) {
    {
      const std::lock_guard lock(connection->mutex);
      std::ranges::move(connection->unsent, std::back_inserter(connection->mailbox));
    }
    connection->unsent.clear();
    connection->has_events.notify_all();
    if (connection->on_events) connection->on_events();
  }
  to_wake_.clear();
}

}  // namespace braze::engine
