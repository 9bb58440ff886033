// A step is a ragged batch: a run of tokens from each of some sequences.
#pragma once

#include <list>
#include <memory>
#include <vector>

#include "braze/engine/block_manager.h"
#include "braze/engine/drafter.h"
#include "braze/engine/job.h"

namespace braze::engine {

// A row of logits, and so the token that was chosen from it.
struct OutputRow {
  int64_t step = 0;
  int64_t row = 0;
};

// Only the Scheduler changes one.
struct Sequence : std::enable_shared_from_this<Sequence> {
  using Queue = std::list<Sequence*>;
  // A draining one has had all its steps enqueued.
  enum class State : uint8_t { kIdle, kWaiting, kRunning, kDraining };

  int64_t length() const { return std::ssize(ids) + pending; }

  TokenIds ids;
  int64_t pending = 0;   // more tokens, which steps under way are choosing
  OutputRow latest;      // where the last of those will be
  int64_t computed = 0;  // the tokens whose keys and values the steps enqueued so far put in its pages
  int64_t next_output = 0;
  int64_t hits = 0;  // of the computed tokens, those that its job found in the prefix cache
  PageTable table;
  std::string cache_salt;
  bool is_long = false;      // as its pages were computed: see StepLimits::short_context
  std::shared_ptr<Job> job;  // null if it is idle

  std::unique_ptr<Draft> draft;  // for this job, once it decodes
  Acceptance acceptance;
  bool is_verifying = false;  // a step under way has its draft, so `computed` counts guesses

  State state = State::kIdle;
  Queue::iterator place;       // among the waiting or the running
  Queue* parked_in = nullptr;  // if it holds pages that it isn't using
  Queue::iterator parked_at;
};

// A prompt's chunk, or one token to decode, and maybe a draft of those after it.
struct Piece {
  int64_t end() const { return start + count; }
  // Whether its job has ended meanwhile, by a stop id or by cancelling.
  bool is_stale() const { return sequence->job != job; }

  std::shared_ptr<Sequence> sequence;
  std::shared_ptr<Job> job;
  int64_t start = 0;
  int64_t count = 0;
  int64_t outputs = 0;    // the last so many tokens give a row of logits
  int64_t first_row = 0;  // of the step's
  OutputRow source;       // of its one token, if that is past the sequence's ids
  TokenIds draft;
};

struct Step {
  int64_t number = 0;
  std::vector<Piece> pieces;
  int64_t tokens = 0;
  int64_t outputs = 0;
  int64_t steps_ahead = 0;  // the most that any of its jobs allows
};

}  // namespace braze::engine
