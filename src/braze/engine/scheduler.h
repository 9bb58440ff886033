// Decides what each step runs: a token of each sequence that is decoding, then chunks of prompts, first come first
// served. It knows no device, and its work for a step doesn't depend on how many are waiting.
//
// When pages run out it takes them from idle sessions, then from waiting sequences, then from the running sequence
// that was admitted last, which goes to the head of the queue and is recomputed. So the oldest always advances.
#pragma once

#include "braze/engine/step.h"

namespace braze::engine {

// Of one step. max_sequences is at most each of the next two.
struct StepLimits {
  int64_t max_sequences = 1;
  int64_t max_tokens = 1;
  int64_t max_outputs = 1;
  // A step in which any sequence is decoding keeps it waiting, so it has only so many tokens, or the least multiple
  // that leaves half of this for prompts.
  int64_t shared_tokens = 1024;
  // A step takes as long as one with so many more rows would, if its time were in proportion to them.
  int64_t free_rows = 1;
  // With so many sequences waiting, throughput counts for more than a stream's wait, and steps have max_tokens.
  int64_t backlog = 4;

  // A page has a snapshot of the state after its last token, so a sequence can go back only to a page's end.
  bool is_recurrent = false;
  // A sequence that grows past this is computed again from its start, and shares no page with shorter ones.
  int64_t short_context = INT64_MAX;
};

// Its caller keeps each sequence alive until it has been released.
class Scheduler {
 public:
  Scheduler(const StepLimits& limits, BlockManager& blocks, Speculation speculation = {});

  // Queues an idle sequence for a job that has work. It keeps what its pages have of the job's prompt.
  void start(Sequence& sequence, std::shared_ptr<Job> job);
  // Makes it idle, with its pages, whatever steps are under way.
  void stop(Sequence& sequence);
  // Frees the pages of one that is idle.
  void release(Sequence& sequence);

  // It has no pieces if all must wait. With no step under way and none paused, that means that `oldest` can't fit.
  Step schedule();
  // Says that the step has been enqueued, so later ones may read what it writes.
  void publish(const Step& step);
  // Gives a sequence the first of its pending tokens.
  void append(Sequence& sequence, int64_t id);
  // The same for the row of a piece that has a draft. Returns whether the guess there was right, and so the next row's
  // token follows.
  bool verify(const Piece& piece, int64_t row, int64_t id);

  bool has_paused() const;              // whether a running one waits for its guide's mask
  Sequence* oldest() const;             // null if none is running or waiting
  GenerationCounters counters() const;  // all but those of launches

 private:
  int64_t budget_beside(int64_t decoding) const;
  Room room_to_run(const Sequence& sequence) const;
  bool make_room(Sequence& sequence);
  void admit_into(Step& step, int64_t budget);
  bool admit(Sequence& sequence, int64_t spare_pages, bool keeps_others_waiting);
  void add_piece(Step& step, Sequence& sequence, int64_t budget);
  void publish(Sequence& sequence);
  void rewind(Sequence& sequence, int64_t tokens);
  int64_t resumable(int64_t tokens) const;
  static std::string salt_of(const Sequence& sequence);
  int64_t tokens_to_draft(Sequence& sequence, int64_t decoding);
  void add_drafts(Step& step);
  void preempt(Sequence& sequence);
  bool evict_from(Sequence::Queue& parked);
  void move_to(Sequence& sequence, Sequence::State state);
  void park(Sequence& sequence);
  static void unpark(Sequence& sequence);

  StepLimits limits_;
  BlockManager& blocks_;
  Speculation speculation_;
  Acceptance usual_acceptance_;  // where a new sequence's starts
  Sequence::Queue waiting_;
  Sequence::Queue running_;  // in the order of admission
  Sequence::Queue idle_holders_;
  Sequence::Queue waiting_holders_;
  int64_t draining_ = 0;
  bool is_short_of_pages_ = false;  // in the step being filled
  GenerationCounters counters_;
};

}  // namespace braze::engine
