#include "braze/engine/scheduler.h"

#include <algorithm>
#include <utility>

#include "braze/support/arithmetic.h"

namespace braze::engine {
namespace {

using enum Sequence::State;

// Of the tokens that are known or on their way, those that its job runs.
int64_t tokens_to_run(const Sequence& sequence) { return std::min(sequence.length(), sequence.job->end); }

bool is_decoding(const Sequence& sequence) {
  return !sequence.is_verifying && sequence.length() - sequence.computed == 1;
}

bool is_prefilling(const Sequence& sequence) { return sequence.length() - sequence.computed > 1; }

bool waits_for_mask(const Sequence* sequence) { return sequence->computed >= sequence->job->mask_end; }

}  // namespace

Scheduler::Scheduler(const StepLimits& limits, BlockManager& blocks, Speculation speculation)
    : limits_(limits), blocks_(blocks), speculation_(std::move(speculation)) {
  BRAZE_ASSERT(limits.max_sequences <= std::min(limits.max_tokens, limits.max_outputs));
}

void Scheduler::start(Sequence& sequence, std::shared_ptr<Job> job) {
  BRAZE_ASSERT(sequence.state == kIdle && job->has_work());
  const int64_t same = std::ranges::mismatch(sequence.ids, job->prompt).in1 - sequence.ids.begin();
  const int64_t kept =
      job->cache_salt == sequence.cache_salt ? std::min({same, sequence.computed, job->first_output}) : 0;
  rewind(sequence, kept);
  sequence.ids = std::move(job->prompt);
  sequence.next_output = job->first_output;
  sequence.hits = 0;
  sequence.cache_salt = job->cache_salt;
  sequence.job = std::move(job);
  move_to(sequence, kWaiting);
}

void Scheduler::stop(Sequence& sequence) {
  sequence.pending = 0;
  rewind(sequence, std::ssize(sequence.ids) - (std::exchange(sequence.is_verifying, false) ? 1 : 0));
  sequence.draft = nullptr;
  sequence.job = nullptr;
  move_to(sequence, kIdle);
}

void Scheduler::release(Sequence& sequence) {
  unpark(sequence);
  rewind(sequence, 0);
  sequence.hits = 0;
}

Step Scheduler::schedule() {
  Step step{.number = counters_.steps};
  is_short_of_pages_ = false;
  for (auto next = running_.begin(); next != running_.end();) {
    Sequence& sequence = **next++;
    if (!sequence.is_long && sequence.length() > limits_.short_context && !sequence.is_verifying) preempt(sequence);
  }
  // Preempting removes only sequences that come later.
  for (Sequence* sequence : running_) {
    if (is_prefilling(*sequence)) make_room(*sequence);
    if (!is_decoding(*sequence) || sequence->pending > sequence->job->steps_ahead || waits_for_mask(sequence)) continue;
    // A draft continues tokens that are known, so one that may have a draft doesn't run ahead.
    const bool always_drafts = speculation_.drafter && speculation_.tokens > 0;
    if (sequence->pending > 0 && (always_drafts || tokens_to_draft(*sequence, std::ssize(running_)) > 0)) continue;
    if (make_room(*sequence)) add_piece(step, *sequence, limits_.max_tokens);
  }
  if (speculation_.drafter && !is_short_of_pages_) add_drafts(step);
  const int64_t budget = budget_beside(step.tokens);
  for (Sequence* sequence : running_) {
    if (is_prefilling(*sequence)) add_piece(step, *sequence, budget);
  }
  // Growing the pool at one go would keep every stream waiting, so it starts before they need their next pages.
  const bool is_growing = blocks_.is_growing_for({}, {}, std::ssize(running_));
  if (!is_short_of_pages_ && (!is_growing || step.pieces.empty())) admit_into(step, budget);

  // One that needs no more steps gives up its place now, and its pages when its last token comes.
  for (const Piece& piece : step.pieces) {
    if (piece.end() == piece.job->end && piece.draft.empty()) move_to(*piece.sequence, kDraining);
  }
  if (!step.pieces.empty()) ++counters_.steps;
  return step;
}

void Scheduler::publish(const Step& step) {
  for (const Piece& piece : step.pieces) publish(*piece.sequence);
}

void Scheduler::append(Sequence& sequence, int64_t id) {
  BRAZE_ASSERT(sequence.pending > 0);
  --sequence.pending;
  sequence.ids.push_back(id);
  publish(sequence);
}

bool Scheduler::verify(const Piece& piece, int64_t row, int64_t id) {
  Sequence& sequence = *piece.sequence;
  const bool is_right = row < std::ssize(piece.draft) && piece.draft[row] == id;
  sequence.ids.push_back(id);
  counters_.tokens_accepted += is_right ? 1 : 0;
  if (is_right) return true;
  for (Acceptance* each : {&sequence.acceptance, &usual_acceptance_}) each->record(row, std::ssize(piece.draft));
  sequence.is_verifying = false;
  sequence.pending = 0;
  sequence.next_output = std::ssize(sequence.ids) - 1;
  if (sequence.state != kRunning) return false;
  // It keeps its pages, which what follows will need.
  if (sequence.next_output < sequence.computed) sequence.computed = resumable(sequence.next_output);
  publish(sequence);
  return false;
}

bool Scheduler::has_paused() const { return std::ranges::any_of(running_, waits_for_mask); }

Sequence* Scheduler::oldest() const {
  return !running_.empty() ? running_.front() : !waiting_.empty() ? waiting_.front() : nullptr;
}

GenerationCounters Scheduler::counters() const {
  GenerationCounters counters = counters_;
  counters.requests_running = std::ssize(running_) + draining_;
  counters.requests_waiting = std::ssize(waiting_);
  counters.page_tokens = blocks_.page_tokens();
  const PageStore& global = blocks_.store(PageKind::kGlobal);
  const PageStore& windowed = blocks_.store(PageKind::kWindow);
  counters.kv_cache_tokens_held = global.held() * counters.page_tokens;
  counters.kv_cache_tokens = global.most_pages() * counters.page_tokens;
  counters.window_tokens_held = windowed.held() * counters.page_tokens;
  counters.window_tokens = windowed.most_pages() * counters.page_tokens;
  return counters;
}

int64_t Scheduler::budget_beside(int64_t decoding) const {
  if (decoding == 0 || std::ssize(waiting_) >= limits_.backlog) return limits_.max_tokens;
  return std::min(limits_.max_tokens,
                  round_up(decoding + ceil_divide(limits_.shared_tokens, 2), limits_.shared_tokens));
}

// A window's pages come a step at a time.
Room Scheduler::room_to_run(const Sequence& sequence) const {
  return {tokens_to_run(sequence), std::min(tokens_to_run(sequence), sequence.computed + limits_.max_tokens)};
}

bool Scheduler::make_room(Sequence& sequence) {
  while (!blocks_.can_extend(sequence.table, room_to_run(sequence))) {
    if (evict_from(idle_holders_) || evict_from(waiting_holders_)) continue;
    is_short_of_pages_ = true;
    // The youngest waits with its pages, until others end or need them.
    if (running_.back() == &sequence) return false;
    preempt(*running_.back());
  }
  blocks_.extend(sequence.table, room_to_run(sequence));
  return true;
}

void Scheduler::admit_into(Step& step, int64_t budget) {
  if (waiting_.empty()) return;
  // A page is left for each sequence that will want another, or the newcomer would soon be preempted.
  const auto will_grow = [&](const Sequence* sequence) {
    return blocks_.writable_end(sequence->table) < sequence->job->end;
  };
  int64_t spare_pages = std::ranges::count_if(running_, will_grow);
  while (!waiting_.empty() && std::ssize(running_) < limits_.max_sequences && step.tokens < budget &&
         step.outputs < limits_.max_outputs) {
    Sequence& sequence = *waiting_.front();
    // Only a sequence's last token can come from the device, so one that was preempted waits for its tokens.
    if (sequence.pending > 0 || !admit(sequence, spare_pages, !step.pieces.empty())) return;
    spare_pages += will_grow(&sequence) ? 1 : 0;
    add_piece(step, sequence, budget);
  }
}

// With the global pages for all the tokens that it has, so that a prompt that has begun can end.
bool Scheduler::admit(Sequence& sequence, int64_t spare_pages, bool keeps_others_waiting) {
  Job& job = *sequence.job;
  if (sequence.is_long != (sequence.length() > limits_.short_context)) {
    release(sequence);
    sequence.is_long = !sequence.is_long;
  }
  unpark(sequence);
  publish(sequence);
  const std::span needless = std::span(sequence.ids).first(sequence.next_output);
  if (!job.is_private && blocks_.take_cached(sequence.table, needless, salt_of(sequence))) {
    const int64_t cached = sequence.table.published * blocks_.page_tokens();
    sequence.hits += cached - sequence.computed;
    sequence.computed = cached;
  }
  if (keeps_others_waiting && blocks_.is_growing_for(sequence.table, room_to_run(sequence), spare_pages)) {
    park(sequence);
    return false;
  }
  while (!blocks_.can_extend(sequence.table, room_to_run(sequence), spare_pages)) {
    if (evict_from(idle_holders_) || (running_.empty() && evict_from(waiting_holders_))) continue;
    park(sequence);
    return false;
  }
  blocks_.extend(sequence.table, room_to_run(sequence));
  if (!job.cached_tokens) counters_.prompt_tokens_cached += job.cached_tokens.emplace(sequence.hits);
  move_to(sequence, kRunning);
  return true;
}

void Scheduler::add_piece(Step& step, Sequence& sequence, int64_t budget) {
  const Job& job = *sequence.job;
  const int64_t start = sequence.computed;
  const int64_t end =
      std::min({tokens_to_run(sequence), blocks_.writable_end(sequence.table), job.mask_end,
                start + budget - step.tokens, sequence.next_output + limits_.max_outputs - step.outputs});
  if (end <= start) return;
  const int64_t outputs = std::max<int64_t>(end - sequence.next_output, 0);
  step.pieces.push_back(
      {sequence.shared_from_this(), sequence.job, start, end - start, outputs, step.outputs, sequence.latest});
  step.tokens += end - start;
  step.outputs += outputs;
  step.steps_ahead = std::max(step.steps_ahead, job.steps_ahead);
  counters_.prompt_tokens_computed += std::max<int64_t>(std::min(end, job.prompt_length) - start, 0);
  sequence.computed = end;
  sequence.next_output += outputs;
  if (outputs == 0 || !job.samples_at(end - 1)) return;
  ++sequence.pending;
  sequence.latest = {step.number, step.outputs - 1};
}

// Never the last token's page, since a session's next job runs that token again, for its logits.
void Scheduler::publish(Sequence& sequence) {
  const int64_t known = std::min(sequence.computed, std::ssize(sequence.ids) - 1);
  if (!sequence.job->is_private)
    blocks_.publish(sequence.table, std::span(sequence.ids).first(known), salt_of(sequence));
  blocks_.slide(sequence.table, known);
}

int64_t Scheduler::resumable(int64_t tokens) const {
  return limits_.is_recurrent ? tokens - tokens % blocks_.page_tokens() : tokens;
}

void Scheduler::rewind(Sequence& sequence, int64_t tokens) {
  sequence.computed =
      blocks_.truncate(sequence.table, tokens < sequence.computed ? resumable(tokens) : sequence.computed);
}

std::string Scheduler::salt_of(const Sequence& sequence) {
  return (sequence.is_long ? "L" : "S") + sequence.cache_salt;
}

// A guess is worth a row if it is likelier to save its sequence a step than that row slows all the others.
int64_t Scheduler::tokens_to_draft(Sequence& sequence, int64_t decoding) {
  const Job& job = *sequence.job;
  if (!speculation_.drafter || job.mask_end != INT64_MAX || !job.samples_at(sequence.length() - 1)) return 0;
  if (!sequence.draft) {
    sequence.draft = speculation_.drafter->open(sequence.cache_salt);
    sequence.acceptance = usual_acceptance_;
  }
  const double cost =
      speculation_.drafter->cost() + static_cast<double>(decoding) / static_cast<double>(limits_.free_rows + decoding);
  // A wrong guess would have a recurrence compute a page again.
  const int64_t wanted = speculation_.tokens > 0 ? speculation_.tokens
                         : limits_.is_recurrent  ? 0
                                                 : sequence.acceptance.worthwhile_tokens(cost);
  const int64_t room = (sequence.is_long ? job.end : std::min(job.end, limits_.short_context)) - sequence.length();
  return wanted > 0 && room > 0 && sequence.draft->may_guess(sequence.ids) ? std::min(wanted, room) : 0;
}

// Each of the step's pieces is one token so far.
void Scheduler::add_drafts(Step& step) {
  std::vector<Piece*> drafting;
  int64_t rows = std::min({limits_.max_tokens, limits_.max_outputs, limits_.shared_tokens}) - step.tokens;
  for (Piece& piece : step.pieces) {
    Sequence& sequence = *piece.sequence;
    if (piece.outputs == 0 || sequence.pending != 1) continue;
    const int64_t tokens = std::min(tokens_to_draft(sequence, std::ssize(step.pieces)), rows);
    if (tokens <= 0 || !blocks_.can_extend(sequence.table, {piece.end() + tokens})) {
      sequence.acceptance.rest();
      continue;
    }
    blocks_.extend(sequence.table, {piece.end() + tokens});
    sequence.draft->start(sequence.ids, piece.job->settings, tokens);
    drafting.push_back(&piece);
    rows -= tokens;
  }
  if (drafting.empty()) return usual_acceptance_.rest();
  for (Piece* piece : drafting) piece->draft = piece->sequence->draft->finish();
  step.outputs = 0;
  for (Piece& piece : step.pieces) {
    const int64_t guesses = std::ssize(piece.draft);
    piece.first_row = step.outputs;
    piece.count += guesses;
    piece.outputs += guesses;
    step.tokens += guesses;
    step.outputs += piece.outputs;
    counters_.tokens_drafted += guesses;
    piece.sequence->computed += guesses;
    piece.sequence->is_verifying = guesses > 0;
    if (piece.outputs > 0 && piece.job->samples_at(piece.start)) piece.sequence->latest.row = piece.first_row;
  }
}

void Scheduler::preempt(Sequence& sequence) {
  release(sequence);
  move_to(sequence, kWaiting);
  waiting_.splice(waiting_.begin(), waiting_, sequence.place);
  ++counters_.preemptions;
}

bool Scheduler::evict_from(Sequence::Queue& parked) {
  if (parked.empty()) return false;
  release(*parked.front());
  ++counters_.preemptions;
  return true;
}

void Scheduler::move_to(Sequence& sequence, Sequence::State state) {
  unpark(sequence);
  if (sequence.state == kWaiting) waiting_.erase(sequence.place);
  if (sequence.state == kRunning) running_.erase(sequence.place);
  if (sequence.state == kDraining) --draining_;
  sequence.state = state;
  if (state == kWaiting) sequence.place = waiting_.insert(waiting_.end(), &sequence);
  if (state == kRunning) sequence.place = running_.insert(running_.end(), &sequence);
  if (state == kDraining) ++draining_;
  if (state == kIdle || state == kWaiting) park(sequence);
}

void Scheduler::park(Sequence& sequence) {
  if (sequence.table.pages.empty()) return;
  sequence.parked_in = sequence.state == kIdle ? &idle_holders_ : &waiting_holders_;
  sequence.parked_at = sequence.parked_in->insert(sequence.parked_in->end(), &sequence);
}

void Scheduler::unpark(Sequence& sequence) {
  if (sequence.parked_in != nullptr) sequence.parked_in->erase(sequence.parked_at);
  sequence.parked_in = nullptr;
}

}  // namespace braze::engine
