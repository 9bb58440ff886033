// Child processes. No shell is involved, so arguments reach the program as they are.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "braze/support/channel.h"

namespace braze {

struct ProcessResult {
  bool succeeded = false;
  std::string output;  // standard output and error, with a last line that says how a failed process ended
};

enum class StandardError : uint8_t { kCaptured, kShown };

// With a `temporary_folder`, the program's own temporary files go there.
ProcessResult run_process(const std::vector<std::string>& command, const std::string& temporary_folder = {},
                          StandardError errors = StandardError::kCaptured);

// The path of an executable: `name` itself if it has a slash, else the first match on $PATH.
std::optional<std::string> find_program(const std::string& name);

// It is started afresh and never forked, so it shares no CUDA state with this process.
class ChildProcess {
 public:
  // In a session of its own, it gets no signal from the terminal, and has no standard error to keep open.
  enum class Session : uint8_t { kParents, kOwn };

  explicit ChildProcess(const std::vector<std::string>& command, Session session = Session::kParents);
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;
  ~ChildProcess();

  Channel channel() const;

  // Kills it, unless it has ended. Returns the signal that ended it, or 0 if it exited.
  int stop();

 private:
  struct Running;
  std::unique_ptr<Running> running_;
};

}  // namespace braze
