// The scheduler and the block manager, simulated on one thread.
#include "braze/engine/scheduler.h"

#include <gtest/gtest.h>

#include <deque>
#include <map>

#include "engine/toy_model.h"

namespace braze::engine {
namespace {

constexpr std::array kKinds{PageKind::kGlobal, PageKind::kWindow};

const std::vector<int32_t>& pages_of(const PageTable& table, PageKind kind) {
  return kind == PageKind::kGlobal ? table.pages : table.window_pages;
}

class Simulation {
 public:
  Simulation(ToyPool pool, const StepLimits& limits)
      : limits_(limits), runner_(std::move(pool), limits), blocks_(runner_.pool(), true), scheduler_(limits, blocks_) {}

  Scheduler& scheduler() { return scheduler_; }
  bool is_done() const { return under_way_.empty() && scheduler_.oldest() == nullptr; }
  const std::vector<std::shared_ptr<Sequence>>& sequences() const { return sequences_; }

  Sequence& start(const Request& request, Sequence* session = nullptr) {
    Sequence& sequence = session != nullptr ? *session : *sequences_.emplace_back(std::make_shared<Sequence>());
    TokenIds& wanted = wanted_[&sequence] = request.prompt;
    std::ranges::copy(continuation(request), std::back_inserter(wanted));
    scheduler_.start(sequence, std::make_shared<Job>(request, toy_traits(), "the prompt"));
    return sequence;
  }

  void end(Sequence& sequence) {
    const bool is_session = sequence.job->is_session;
    scheduler_.stop(sequence);
    if (!is_session) scheduler_.release(sequence);
  }

  Step advance() {
    Step step = scheduler_.schedule();
    EXPECT_TRUE(!step.pieces.empty() || !under_way_.empty() || is_done()) << "nothing can advance";
    check_step(step);
    if (!step.pieces.empty()) {
      runner_.submit(step);
      scheduler_.publish(step);
      under_way_.push_back(step);
    }
    const int64_t left = step.pieces.empty() ? std::max<int64_t>(std::ssize(under_way_) - 1, 0) : step.steps_ahead;
    for (; std::ssize(under_way_) > left; under_way_.pop_front()) receive(under_way_.front());
    for (const PageKind kind : kKinds) check_holders(kind);
    if (under_way_.empty()) blocks_.trim();
    return step;
  }

 private:
  void check_step(const Step& step) const {
    EXPECT_LE(std::ssize(step.pieces), limits_.max_sequences);
    EXPECT_LE(step.tokens, limits_.max_tokens);
    EXPECT_LE(step.outputs, limits_.max_outputs);
    for (const Piece& piece : step.pieces) {
      const PageTable& table = piece.sequence->table;
      EXPECT_GE(piece.start, table.published * kPageTokens) << "a published page is written";
      for (const PageKind kind : kKinds) {
        const int64_t first = piece.start / kPageTokens - (kind == PageKind::kWindow ? table.window_start : 0);
        for (int64_t block = first; block < std::ssize(pages_of(table, kind)); ++block) {
          EXPECT_EQ(blocks_.store(kind).holders(pages_of(table, kind)[block]), 1) << "a shared page is written";
        }
      }
    }
  }

  void check_holders(PageKind kind) const {
    std::map<int32_t, int64_t> holders;
    for (const auto& sequence : sequences_) {
      for (const int32_t page : pages_of(sequence->table, kind)) ++holders[page];
    }
    EXPECT_EQ(blocks_.store(kind).held(), std::ssize(holders)) << "a page has leaked";
    for (const auto& [page, count] : holders) EXPECT_EQ(blocks_.store(kind).holders(page), count);
  }

  void receive(const Step& step) {
    for (const Piece& piece : step.pieces) {
      if (piece.is_stale()) continue;
      Sequence& sequence = *piece.sequence;
      const bool samples = piece.outputs > 0 && piece.job->samples_at(piece.end() - 1);
      if (samples) scheduler_.append(sequence, runner_.result(step, piece.first_row + piece.outputs - 1).id);
      const bool stops = samples && std::ranges::count(piece.job->stop_ids, sequence.ids.back()) != 0;
      if (!stops && piece.end() < piece.job->end) continue;
      EXPECT_EQ(sequence.ids, wanted_[&sequence]);
      end(sequence);
    }
  }

  StepLimits limits_;
  ToyRunner runner_;
  BlockManager blocks_;
  Scheduler scheduler_;
  std::vector<std::shared_ptr<Sequence>> sequences_;
  std::map<const Sequence*, TokenIds> wanted_;
  std::deque<Step> under_way_;
};

void disturb(Simulation& simulation, RandomRequests& random) {
  if (random.between(0, 3) == 0 || simulation.sequences().empty()) {
    Request request = random.next();
    request.is_session = random.between(0, 2) == 0;
    simulation.start(request);
  }
  Sequence& any = *simulation.sequences()[random.between(0, std::ssize(simulation.sequences()) - 1)];
  if (any.job && random.between(0, 7) == 0) simulation.end(any);
  if (any.job || any.table.pages.empty()) return;
  Request turn = random.after({any.ids.begin(), any.ids.end() - random.between(1, std::ssize(any.ids))});
  turn.is_session = true;
  simulation.start(turn, &any);
}

TEST(Scheduler, EveryRequestEndsWithItsOwnTokensAndNoPageLeaks) {
  GenerationCounters sum;
  for (uint64_t seed = 0; seed < 120 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    RandomRequests random(seed);
    const int64_t sequences = random.between(1, 6);
    const StepLimits limits{sequences, sequences + random.between(0, 20), sequences + random.between(0, 4), 8};
    ToyPool pool(kContext / kPageTokens + random.between(0, 12), random.between(0, 20));
    if (seed % 2 == 1) {
      const int64_t window = random.between(1, 14);
      pool.with_window(window, (window + limits.max_tokens) / kPageTokens + random.between(4, 16));
    }
    if (seed % 3 == 1) pool.slow();
    Simulation simulation(pool, limits);
    for (int round = 0; round < 80 && !HasFailure(); ++round) {
      disturb(simulation, random);
      simulation.advance();
    }
    for (int left = 5000; !simulation.is_done() && !HasFailure(); --left) {
      ASSERT_GT(left, 0) << "a request starves";
      simulation.advance();
    }
    for (const auto& sequence : simulation.sequences()) simulation.scheduler().release(*sequence);
    const GenerationCounters counters = simulation.scheduler().counters();
    EXPECT_EQ(counters.kv_cache_tokens_held + counters.requests_running + counters.requests_waiting, 0);
    EXPECT_EQ(counters.window_tokens_held, 0);
    sum.preemptions += counters.preemptions;
    sum.prompt_tokens_cached += counters.prompt_tokens_cached;
  }
  EXPECT_GT(sum.preemptions, 100);
  EXPECT_GT(sum.prompt_tokens_cached, 1000);
}

std::vector<int64_t> counts_of(const Step& step) {
  std::vector<int64_t> counts;
  for (const Piece& piece : step.pieces) counts.push_back(piece.count);
  return counts;
}

TEST(Scheduler, APromptSharesSmallerStepsWithThoseThatDecode) {
  Simulation simulation(ToyPool(64), {4, 32, 4, 8});
  simulation.start({.prompt = TokenIds(35, 1), .max_new_tokens = 9});
  EXPECT_EQ(counts_of(simulation.advance()), (TokenIds{32}));
  EXPECT_EQ(counts_of(simulation.advance()), (TokenIds{3}));
  simulation.start({.prompt = TokenIds(10, 2)});
  simulation.start({.prompt = TokenIds(2, 3)});
  EXPECT_EQ(counts_of(simulation.advance()), (TokenIds{1, 7}));
  EXPECT_EQ(counts_of(simulation.advance()), (TokenIds{1, 3, 2}));
  EXPECT_EQ(counts_of(simulation.advance()), (TokenIds{1, 1, 1}));
}

TEST(Scheduler, StepsAreFullWhileManyWait) {
  Simulation simulation(ToyPool(64), {8, 32, 8, 8});
  simulation.start({.prompt = TokenIds(3, 1), .max_new_tokens = 9});
  simulation.advance();
  for (int64_t id = 2; id < 6; ++id) simulation.start({.prompt = TokenIds(20, id), .max_new_tokens = 9});
  EXPECT_EQ(counts_of(simulation.advance()), (TokenIds{1, 20, 11}));
  EXPECT_EQ(counts_of(simulation.advance()), (TokenIds{1, 1, 6}));
}

TEST(Scheduler, StreamsGoOnWhileThePoolGrowsForAPrompt) {
  Simulation simulation(ToyPool(64).slow(), {4, 32, 4, 32});
  simulation.start({.prompt = TokenIds(5, 1), .max_new_tokens = 20});
  EXPECT_EQ(counts_of(simulation.advance()), (TokenIds{5}));  // it keeps nobody waiting
  simulation.start({.prompt = TokenIds(6 * kPageTokens, 2), .max_new_tokens = 1});
  for (int step = 0; step < 4; ++step) EXPECT_EQ(counts_of(simulation.advance()), (TokenIds{1}));
  int64_t most_tokens = 0;
  while (!simulation.is_done()) most_tokens = std::max(most_tokens, simulation.advance().tokens);
  EXPECT_EQ(most_tokens, 1 + 6 * kPageTokens);
}

TEST(Scheduler, AnIdleSessionLosesItsPagesBeforeARunningSequence) {
  Simulation simulation(ToyPool(6), {4, 32, 4});
  const Sequence& session = simulation.start({.prompt = TokenIds(7, 1), .max_new_tokens = 1, .is_session = true});
  simulation.advance();
  const Sequence& older = simulation.start({.prompt = TokenIds(4, 2), .max_new_tokens = 12});
  const Sequence& younger = simulation.start({.prompt = TokenIds(4, 3), .max_new_tokens = 12});
  while (!session.table.pages.empty()) simulation.advance();
  EXPECT_EQ(simulation.scheduler().counters().preemptions, 1);
  while (younger.state == Sequence::State::kRunning) simulation.advance();
  EXPECT_EQ(younger.state, Sequence::State::kWaiting);
  EXPECT_EQ(older.state, Sequence::State::kRunning);
}

TEST(Scheduler, ALongSequenceNeedsOnlyAWindowAndAStepOfWindowPages) {
  Simulation simulation(ToyPool(16).with_window(5, 3), {1, 8, 1});
  simulation.start({.prompt = TokenIds(40, 1), .max_new_tokens = 24});
  for (int step = 0; step < 5; ++step) EXPECT_EQ(simulation.advance().tokens, 8);
  while (!simulation.is_done()) {
    EXPECT_LE(simulation.scheduler().counters().window_tokens_held, 2 * kPageTokens);
    simulation.advance();
  }
  EXPECT_EQ(simulation.scheduler().counters().preemptions, 0);
}

TEST(Scheduler, APrefixIsSharedOnlyWithLaterSteps) {
  Simulation simulation(ToyPool(64), {4, 32, 32});
  for (int i = 0; i < 2; ++i) simulation.start({.prompt = TokenIds(12, 1), .max_new_tokens = 1, .steps_ahead = 1});
  EXPECT_EQ(counts_of(simulation.advance()), (TokenIds{12, 12}));
  simulation.start({.prompt = TokenIds(12, 1)});
  simulation.start({.prompt = TokenIds(12, 1), .prompt_logprobs = 0});
  EXPECT_EQ(counts_of(simulation.advance()), (TokenIds{4, 12}));
}

TEST(Scheduler, APlaceIsTakenInTheStepAfterItsLastOne) {
  Simulation simulation(ToyPool(64), {1, 32, 1});
  for (int64_t id = 0; id < 3; ++id) simulation.start({.prompt = {id}, .max_new_tokens = 2, .steps_ahead = 2});
  for (int step = 0; step < 6; ++step) EXPECT_EQ(simulation.advance().tokens, 1);
}

}  // namespace
}  // namespace braze::engine
