#include "braze/support/channel.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <bit>
#include <cerrno>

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

}  // namespace braze
