// A program that runs beside this one, and the messages between them.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace braze {

// One end of a socket, which carries whole messages.
class Channel {
 public:
  using Deadline = std::chrono::steady_clock::time_point;

  explicit Channel(int descriptor) : descriptor_(descriptor) {}
  // In a ChildProcess's program.
  static Channel to_parent();

  // If the other end is gone the message is lost, and the next receive tells.
  void send(std::string_view message) const;
  // Nothing if the other end is gone, or the deadline passes.
  std::optional<std::string> receive(Deadline deadline = Deadline::max()) const;

 private:
  bool read_exactly(char* bytes, size_t count, Deadline deadline) const;

  int descriptor_;
};

// It is started afresh and never forked, so it shares no CUDA state with this process.
class ChildProcess {
 public:
  // In a session of its own, it gets no signal from the terminal, and has no standard error to keep open.
  enum class Session : uint8_t { kParents, kOwn };

  explicit ChildProcess(const std::vector<std::string>& command, Session session = Session::kParents);
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;
  ~ChildProcess() { stop(); }

  Channel channel() const { return Channel(socket_); }

  // Kills it, unless it has ended. Returns the signal that ended it, or 0 if it exited.
  int stop();

 private:
  pid_t id_ = 0;
  int socket_ = -1;
};

}  // namespace braze
