#include "braze/engine/engine.h"

#include <unistd.h>

#include <cstdlib>
#include <map>
#include <tuple>
#include <utility>

#include "braze/engine/loop.h"
#include "braze/support/error.h"
#include "braze/support/locks.h"

namespace braze::engine {
namespace {

// A program may exit with a model still at work, and then the libraries that a step uses shut down under it. So the
// loops are halted first.
class LiveLoops {
 public:
  static LiveLoops& all() {
    static auto* const loops = [] {
      std::atexit([] { all().halt(); });
      return new LiveLoops;
    }();
    return *loops;
  }

  void add(Loop* loop) {
    const std::lock_guard lock(mutex_);
    processes_[loop] = getpid();
  }
  void remove(Loop* loop) {
    const std::lock_guard lock(mutex_);
    processes_.erase(loop);
  }

 private:
  void halt() {
    const std::lock_guard lock(mutex_);
    for (const auto& [loop, process] : std::exchange(processes_, {})) {
      if (process == getpid()) loop->halt();
    }
  }

  ForkSafeMutex mutex_;
  std::map<Loop*, pid_t> processes_;  // that each was started in
};

}  // namespace

Engine::Engine(std::unique_ptr<ModelRunner> runner, Speculation speculation)
    : model_(runner->setup().model),
      process_(getpid()),
      loop_(std::make_unique<Loop>(std::move(runner), std::move(speculation))) {
  LiveLoops::all().add(loop_.get());
}

Engine::~Engine() {
  LiveLoops::all().remove(loop_.get());
  // The fork may have caught the loop in the middle of anything, so it isn't even destroyed.
  if (is_inherited()) std::ignore = loop_.release();
}

GenerationCounters Engine::counters() const { return loop().counters(); }

bool Engine::is_inherited() const { return getpid() != process_; }

Loop& Engine::loop() const {
  if (is_inherited()) fail("this call began before the process was forked, so the child can't go on. Start another.");
  return *loop_;
}

Client::Client(std::shared_ptr<Engine> engine, std::function<void()> on_events)
    : engine_(std::move(engine)), connection_(std::make_shared<Connection>()) {
  connection_->on_events = std::move(on_events);
}

Client::~Client() {
  if (!engine_->is_inherited()) engine_->loop_->post({{Command::Kind::kClose, connection_}});
}

RequestId Client::submit(Request request) {
  std::vector<Request> one;
  one.push_back(std::move(request));
  return submit_all(std::move(one));
}

RequestId Client::submit_all(std::vector<Request> requests) {
  std::vector<Command> commands;
  for (Request& request : requests) {
    const std::string what = requests.size() == 1 ? "the prompt" : fmt::format("prompt {}", commands.size());
    commands.push_back({.job = std::make_shared<Job>(std::move(request), engine_->model(), what)});
  }
  const RequestId first = connection_->requests.fetch_add(std::ssize(commands));
  for (RequestId id = first; const Command& command : commands) {
    command.job->id = id++;
    command.job->connection = connection_;
  }
  engine_->loop().post(std::move(commands));
  return first;
}

void Client::guide(RequestId request, TokenMask mask) {
  check_mask(mask, engine_->model());
  engine_->loop().post({{Command::Kind::kGuide, connection_, request, nullptr, std::move(mask)}});
}

void Client::cancel(RequestId request) {
  if (!engine_->is_inherited()) engine_->loop_->post({{Command::Kind::kCancel, connection_, request}});
}

std::vector<Event> Client::take(std::chrono::milliseconds timeout) {
  std::ignore = engine_->loop();
  std::unique_lock lock(connection_->mutex);
  connection_->has_events.wait_for(lock, timeout, [&] { return !connection_->mailbox.empty(); });
  return std::exchange(connection_->mailbox, {});
}

}  // namespace braze::engine
