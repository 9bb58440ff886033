// The engine's thread and its clients, on a toy model. `make test-threads` looks for races.
#include "braze/engine/engine.h"

#include <gtest/gtest.h>

#include <atomic>
#include <map>
#include <thread>

#include "engine/toy_model.h"
#include "support/fails_with.h"

namespace braze::engine {
namespace {

using enum FinishReason;

struct Answer {
  TokenIds ids;
  TokenIds prompt_ids;
  FinishReason reason = kUnfinished;
  std::string error;
};

std::map<RequestId, Answer> answers(Client& client, size_t count) {
  std::map<RequestId, Answer> all;
  while (count > 0) {
    const std::vector<Event> events = client.take(std::chrono::seconds(60));
    if (events.empty()) fail("the engine has stopped");
    for (const Event& event : events) {
      Answer& answer = all[event.request];
      EXPECT_EQ(answer.reason, kUnfinished) << "an event follows the end";
      if (event.id) (event.is_of_prompt ? answer.prompt_ids : answer.ids).push_back(*event.id);
      answer.reason = event.reason;
      answer.error = event.error;
      if (event.reason != kUnfinished) --count;
    }
  }
  return all;
}

std::shared_ptr<Engine> make_engine(int64_t pages) {
  return std::make_shared<Engine>(std::make_unique<ToyRunner>(ToyPool(pages), StepLimits{5, 16, 6, 8}));
}

void use_at_random(const std::shared_ptr<Engine>& engine, uint64_t seed) {
  RandomRequests random(seed);
  for (int round = 0; round < 20; ++round) {
    Client client(engine);
    std::vector<Request> requests;
    for (int64_t left = random.between(1, 4); left > 0; --left) requests.push_back(random.next());
    requests.front().is_session = true;
    client.submit_all(requests);
    const RequestId cancelled = random.between(0, 8);
    client.cancel(cancelled);
    if (random.between(0, 5) == 0) continue;  // it leaves without a word
    for (const auto& [id, answer] : answers(client, requests.size())) {
      const Request& request = requests.at(id);
      TokenIds wanted = continuation(request);
      if (id == cancelled && answer.reason == kCancelled) {
        wanted.resize(answer.ids.size());
      } else if (request.prompt_logprobs) {
        EXPECT_EQ(answer.prompt_ids, TokenIds(request.prompt.begin() + 1, request.prompt.end()));
      }
      EXPECT_EQ(answer.ids, wanted);
    }
  }
}

TEST(Engine, ThreadsGetWhatTheyWouldAloneAndLeaveThePoolEmpty) {
  const auto engine = make_engine(20);
  {
    std::vector<std::jthread> threads;
    for (uint64_t seed = 0; seed < 6; ++seed) threads.emplace_back(use_at_random, engine, seed);
  }
  // Commands are obeyed in order, so by this one's end the others have all left.
  Client last(engine);
  last.submit({.prompt = {1}, .max_new_tokens = 1});
  answers(last, 1);
  const GenerationCounters counters = engine->counters();
  EXPECT_EQ(counters.kv_cache_tokens_held + counters.requests_running + counters.requests_waiting, 0);
  EXPECT_GT(counters.prompt_tokens_cached, 0);
}

TEST(Engine, ABadRequestFailsAlone) {
  Client client(make_engine(8));
  const Request good{.prompt = {1, 2, 3}, .max_new_tokens = 20, .steps_ahead = 2};
  EXPECT_TRUE(fails_with([&] { client.submit_all({good, {.prompt = {kVocabulary}}}); }, {"prompt 1 has the id 23"}));
  const RequestId first = client.submit_all({good,
                                             {.prompt = {1, kPoison}, .steps_ahead = 2},
                                             {.prompt = TokenIds(40, 1)},
                                             {.prompt = TokenIds(30, 2)},
                                             good});
  auto all = answers(client, 5);
  EXPECT_EQ(all[first].ids, continuation(good));
  EXPECT_TRUE(all[first + 1].error.starts_with("the logits after 2 tokens hold NaN"));
  EXPECT_EQ(all[first + 2].error, "no room for 40 tokens");
  EXPECT_EQ(all[first + 3].error, "no room for 33 tokens");
  EXPECT_EQ(all[first + 3].ids.size(), 3);
  EXPECT_EQ(all[first + 4].ids, continuation(good));
}

// Together they need more pages than there are, so some are preempted while they wait.
TEST(Engine, EachGuidedTokenObeysItsOwnMask) {
  Client client(make_engine(14));
  const auto wanted = [](RequestId request, size_t place) { return static_cast<int>(request * 5 + place) % kPoison; };
  for (RequestId i = 0; i < 4; ++i) {
    client.submit(
        {.prompt = TokenIds(9, i), .max_new_tokens = 30, .guide = TokenMask{1 << wanted(i, 0)}, .steps_ahead = i});
  }
  std::map<RequestId, size_t> counts;
  for (int ended = 0; ended < 4;) {
    const std::vector<Event> events = client.take(std::chrono::seconds(60));
    ASSERT_FALSE(events.empty());
    for (const Event& event : events) {
      ASSERT_EQ(event.id, wanted(event.request, counts[event.request]++)) << event.error;
      client.guide(event.request, {1 << wanted(event.request, counts[event.request])});
      ended += event.reason == kMaxNewTokens ? 1 : 0;
    }
  }
  EXPECT_GT(client.engine().counters().preemptions, 0);
  EXPECT_TRUE(fails_with([&] { client.guide(0, {1, 1}); }, {"a mask has 2 words"}));
}

TEST(Engine, OthersGoOnWhileOneWaitsForItsMask) {
  const auto engine = make_engine(20);
  std::atomic<int> wakings = 0;
  Client guided(engine);
  guided.submit({.prompt = {1}, .guide = TokenMask{1}});
  Client other(engine, [&] { ++wakings; });
  const Request request{.prompt = {1, 2, 3}, .max_new_tokens = 20};
  other.submit(request);
  EXPECT_EQ(answers(other, 1)[0].ids, continuation(request));
  EXPECT_EQ(guided.take(std::chrono::seconds(60)).size(), 1);
  guided.cancel(0);
  EXPECT_EQ(answers(guided, 1)[0].reason, kCancelled);
  EXPECT_EQ(wakings, 20);
}

class DeadRunner final : public ToyRunner {
 public:
  DeadRunner() : ToyRunner(ToyPool(64), {1, 16, 1}) {}
  void wait(const Step& /*step*/) override { fail("the device has gone"); }
  bool has_device() override { return false; }
};

TEST(Engine, SaysWhenItHasLostItsDevice) {
  Client client(std::make_shared<Engine>(std::make_unique<DeadRunner>()));
  client.submit({.prompt = {1}});
  const Event event = client.take(std::chrono::seconds(60)).at(0);
  EXPECT_EQ(event.error, "the device has gone");
  EXPECT_TRUE(event.has_lost_device);
}

class FlakyRunner final : public ToyRunner {
 public:
  FlakyRunner() : ToyRunner(ToyPool(64), {1, 16, 1}) {}
  void submit(const Step& step) override {
    if (step.number == 1) fail("the device is short of memory");
    ToyRunner::submit(step);
  }
};

TEST(Engine, AStepThatFailsEndsItsRequestsAndCachesNothing) {
  Client client(std::make_shared<Engine>(std::make_unique<FlakyRunner>()));
  const Request request{.prompt = TokenIds(40, 1), .max_new_tokens = 5, .steps_ahead = 1};
  client.submit_all({request, request});
  auto all = answers(client, 2);
  EXPECT_EQ(all[0].error, "the device is short of memory");
  EXPECT_EQ(all[1].ids, continuation(request));
  EXPECT_EQ(client.engine().counters().prompt_tokens_cached, 16);
}

TEST(Engine, ASessionComputesOnlyWhatIsNew) {
  Client client(make_engine(20));
  Request request{.prompt = TokenIds(10, 1), .max_new_tokens = 3, .is_session = true};
  client.submit(request);
  std::ranges::copy(answers(client, 1)[0].ids, std::back_inserter(request.prompt));
  request.prompt.insert(request.prompt.end(), {5, 6});
  client.submit(request);
  EXPECT_EQ(answers(client, 1)[1].ids, continuation(request));
  EXPECT_EQ(client.engine().counters().prompt_tokens_computed, 10 + 3);
}

}  // namespace
}  // namespace braze::engine
