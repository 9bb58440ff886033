// One model's engine: a thread that batches the requests of all its clients into steps.
//
// It never waits for a client. Tokens gather in each client's mailbox, a step at a time, until they are taken.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <vector>

#include "braze/engine/drafter.h"
#include "braze/engine/model_traits.h"

namespace braze::engine {

class Loop;
class ModelRunner;
struct Connection;

// Safe to use from any thread. Model::engine gives a loaded model's.
class Engine {
 public:
  explicit Engine(std::unique_ptr<ModelRunner> runner, Speculation speculation = {});
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  ~Engine();

  const ModelTraits& model() const { return model_; }
  // They include all that led to the events that have been taken.
  GenerationCounters counters() const;
  // In a forked child it has no thread, and can only be dropped.
  bool is_inherited() const;

 private:
  friend class Client;
  Loop& loop() const;

  ModelTraits model_;
  int process_;
  std::unique_ptr<Loop> loop_;
};

// Any number of requests, whose events come to one mailbox. Safe to use from any thread.
class Client {
 public:
  // The engine's thread calls `on_events` whenever there are more to take, even just after the client has gone. It must
  // not block: it is for waking an event loop.
  explicit Client(std::shared_ptr<Engine> engine, std::function<void()> on_events = {});
  Client(const Client&) = delete;
  Client& operator=(const Client&) = delete;
  // Cancels its requests, and frees its session's pages.
  ~Client();

  const Engine& engine() const { return *engine_; }

  // A bad request fails here, naming the cause. Any other ends with exactly one event that has a reason.
  RequestId submit(Request request);
  // All or none, between the same two steps. Returns the first's id, and the others' follow it.
  RequestId submit_all(std::vector<Request> requests);
  // The mask for a guided request's next token, once its latest has been taken. Nothing happens if it has ended.
  void guide(RequestId request, TokenMask mask);
  // It ends before the next step, and frees its pages. Nothing happens if it has ended.
  void cancel(RequestId request);
  // All the events so far, in order. It waits for one, and gives none if that takes too long.
  std::vector<Event> take(std::chrono::milliseconds timeout);

 private:
  std::shared_ptr<Engine> engine_;
  std::shared_ptr<Connection> connection_;
};

}  // namespace braze::engine
