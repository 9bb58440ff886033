#include "braze/support/child_process.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <bit>
#include <cerrno>
#include <csignal>
#include <system_error>
#include <utility>

#include "braze/support/error.h"
#include "braze/support/process.h"
#include "braze/support/text.h"

namespace braze {
namespace {

// A message's length comes before it.
using Length = std::array<char, sizeof(size_t)>;

}  // namespace

Channel Channel::to_parent() { return Channel(STDIN_FILENO); }

void Channel::send(std::string_view message) const {
  const auto length = std::bit_cast<Length>(message.size());
  for (std::string_view rest : {std::string_view(length.data(), length.size()), message}) {
    while (!rest.empty()) {
      const ssize_t sent = ::send(descriptor_, rest.data(), rest.size(), MSG_NOSIGNAL);
      if (sent < 0 && errno != EINTR) return;
      if (sent > 0) rest.remove_prefix(static_cast<size_t>(sent));
    }
  }
}

std::optional<std::string> Channel::receive(Deadline deadline) const {
  Length length{};
  if (!read_exactly(length.data(), length.size(), deadline)) return std::nullopt;
  std::string message(std::bit_cast<size_t>(length), '\0');
  if (!read_exactly(message.data(), message.size(), deadline)) return std::nullopt;
  return message;
}

bool Channel::read_exactly(char* bytes, size_t count, Deadline deadline) const {
  constexpr int kGlanceMilliseconds = 50;
  for (size_t done = 0; done < count;) {
    pollfd socket{.fd = descriptor_, .events = POLLIN};
    if (poll(&socket, 1, kGlanceMilliseconds) <= 0) {
      if (std::chrono::steady_clock::now() >= deadline) return false;
      continue;
    }
    const ssize_t got = read(descriptor_, bytes + done, count - done);
    if (got == 0 || (got < 0 && errno != EINTR)) return false;
    if (got > 0) done += static_cast<size_t>(got);
  }
  return true;
}

ChildProcess::ChildProcess(const std::vector<std::string>& command, Session session) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    fail("can't make a socket: {}", std::generic_category().message(errno));
  }
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  if (session == Session::kOwn) {
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);
    posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
  }
  const int error = posix_spawn(&id_, command[0].c_str(), &actions, &attributes, c_strings(command).data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  socket_ = ends[0];
  if (error == 0) return;
  close(socket_);
  fail("can't start {}: {}", in_quotes(command[0]), std::generic_category().message(error));
}

int ChildProcess::stop() {
  if (socket_ < 0) return 0;
  kill(id_, SIGKILL);
  close(std::exchange(socket_, -1));
  int status = 0;
  while (waitpid(id_, &status, 0) < 0 && errno == EINTR) {
  }
  return WIFSIGNALED(status) ? WTERMSIG(status) : 0;
}

}  // namespace braze
