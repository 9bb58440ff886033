// The engine's thread. Between steps it takes its clients' commands, and after each it hands them the tokens.
#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <thread>

#include "braze/engine/model_runner.h"

namespace braze::engine {

// What a client and the loop share.
struct Connection {
  std::atomic<RequestId> requests = 0;  // numbered so far

  std::mutex mutex;
  std::condition_variable has_events;
  std::vector<Event> mailbox;
  std::function<void()> on_events;

  // The loop's alone.
  std::vector<Event> unsent;
  std::map<RequestId, std::shared_ptr<Sequence>> unfinished;
  std::shared_ptr<Sequence> session;
};

struct Command {
  enum class Kind : uint8_t { kStart, kGuide, kCancel, kClose };
  Kind kind = Kind::kStart;
  std::shared_ptr<Connection> connection;
  RequestId request = 0;     // to guide or cancel
  std::shared_ptr<Job> job;  // to start
  TokenMask mask;
};

class Loop {
 public:
  Loop(std::unique_ptr<ModelRunner> runner, Speculation speculation);
  // All connections have been closed.
  ~Loop();

  // These three are for any thread. `halt` waits for the step under way, and leaves all requests as they are for ever.
  void halt();
  void post(std::vector<Command> commands);
  GenerationCounters counters() const;

 private:
  void run();
  bool take_commands();
  void obey(const Command& command);
  void start(const std::shared_ptr<Job>& job);
  void advance();
  void receive_oldest();
  void receive(const Step& step, const Piece& piece);
  void fail_all_of(const Step& step, const std::string& error);
  void finish(Sequence& sequence, FinishReason reason, std::string error = "");
  Event& add_event(const Job& job);
  void deliver();

  std::unique_ptr<ModelRunner> runner_;
  BlockManager blocks_;
  Scheduler scheduler_;
  std::deque<Step> under_way_;
  std::vector<std::shared_ptr<Connection>> to_wake_;  // those with unsent events
  bool is_stalled_ = false;                           // nothing can run until a command comes
  bool has_lost_device_ = false;

  mutable std::mutex mutex_;  // for the next five
  std::condition_variable has_commands_;
  std::vector<Command> commands_;
  bool is_ending_ = false;  // once the commands have been obeyed
  bool is_halted_ = false;
  GenerationCounters counters_{};

  std::thread thread_;  // last, since it uses all the rest
};

}  // namespace braze::engine
