// Messages between this program and one that runs beside it.
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <string_view>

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

}  // namespace braze
