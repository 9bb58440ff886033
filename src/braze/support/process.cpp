#include "braze/support/process.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <iterator>
#include <sstream>
#include <system_error>
#include <utility>

// Boost offers vfork only under POSIX 2001, though glibc always has it.
#define BOOST_POSIX_HAS_VFORK 1
#include <boost/process/args.hpp>
#include <boost/process/child.hpp>
#include <boost/process/env.hpp>
#include <boost/process/error.hpp>
#include <boost/process/exe.hpp>
#include <boost/process/extend.hpp>
#include <boost/process/io.hpp>
#include <boost/process/posix.hpp>

#include "braze/support/environment.h"
#include "braze/support/error.h"
#include "braze/support/text.h"

namespace braze {
namespace {

namespace bp = boost::process;

// vfork, since fork would copy a large process's page tables, and run OpenBLAS's and the driver's fork handlers.
template <class... Options>
bp::child spawn(const std::vector<std::string>& command, const Options&... options) {
  // Where this process has closed a standard stream, a pipe may have been given that very number, with CLOEXEC.
  const auto keep_streams = [](auto& /*executor*/) {
    for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) fcntl(stream, F_SETFD, 0);
  };
  std::error_code error;
  bp::child child(bp::exe = find_program(command[0]).value_or(command[0]),
                  bp::args = std::vector(command.begin() + 1, command.end()), bp::posix::use_vfork, error, options...,
                  bp::extend::on_exec_setup = keep_streams);
  if (error) fail("can't start {}: {}", in_quotes(command[0]), error.message());
  return child;
}

// As waitpid gives it. It is lost, and taken for 0, in a process that ignores SIGCHLD.
int wait_for_status(bp::child& child) {
  std::error_code error;
  child.wait(error);
  return error ? 0 : child.native_exit_code();
}

// Boost's own pipes would leak into the programs that other threads start, so these are made with CLOEXEC.
bp::pipe adopt(int result, const std::array<int, 2>& ends) {
  if (result != 0) fail("can't make a pipe: {}", std::generic_category().message(errno));
  return bp::pipe(ends[0], ends[1]);
}

}  // namespace

ProcessResult run_process(const std::vector<std::string>& command, const std::string& temporary_folder,
                          StandardError errors) {
  bp::environment environment = boost::this_process::environment();
  if (!temporary_folder.empty()) environment["TMPDIR"] = temporary_folder;
  std::array<int, 2> ends{};
  bp::ipstream output(adopt(pipe2(ends.data(), O_CLOEXEC), ends));
  bp::child child = errors == StandardError::kShown
                        ? spawn(command, environment, bp::std_in = bp::null, bp::std_out = output)
                        : spawn(command, environment, bp::std_in = bp::null, (bp::std_out & bp::std_err) = output);
  ProcessResult result{.output = {std::istreambuf_iterator<char>(output), {}}};
  const int status = wait_for_status(child);
  result.succeeded = status == 0;
  if (WIFSIGNALED(status)) {
    result.output += fmt::format("killed by signal {}", WTERMSIG(status));
  } else if (!result.succeeded) {
    result.output += fmt::format("exit status {}", WEXITSTATUS(status));
  }
  return result;
}

// Boost's search_path is not in its headers alone.
std::optional<std::string> find_program(const std::string& name) {
  if (name.find('/') != std::string::npos) return access(name.c_str(), X_OK) == 0 ? std::optional(name) : std::nullopt;
  std::istringstream folders(environment_variable("PATH"));
  for (std::string folder; std::getline(folders, folder, ':');) {
    std::string path = fmt::format("{}/{}", folder, name);
    if (!folder.empty() && access(path.c_str(), X_OK) == 0) return path;
  }
  return std::nullopt;
}

struct ChildProcess::Running {
  bp::pipe socket;
  bp::child child;
};

ChildProcess::ChildProcess(const std::vector<std::string>& command, Session session) {
  std::array<int, 2> ends{};
  bp::pipe socket = adopt(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()), ends);
  const auto leave_session = [session](auto& /*executor*/) {
    if (session == Session::kOwn && setsid() >= 0) dup2(STDOUT_FILENO, STDERR_FILENO);
  };
  bp::child child =
      spawn(command, bp::std_in = socket, bp::std_out = bp::null, bp::extend::on_exec_setup = leave_session);
  running_ = std::make_unique<Running>(std::move(socket), std::move(child));
}

ChildProcess::~ChildProcess() { stop(); }

Channel ChildProcess::channel() const { return Channel(running_ ? running_->socket.native_sink() : -1); }

int ChildProcess::stop() {
  const std::unique_ptr<Running> running = std::move(running_);
  if (!running) return 0;
  kill(running->child.id(), SIGKILL);  // Boost's terminate would lose the status
  const int status = wait_for_status(running->child);
  return WIFSIGNALED(status) ? WTERMSIG(status) : 0;
}

}  // namespace braze
