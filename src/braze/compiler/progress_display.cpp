#include "braze/compiler/progress_display.h"

#include <unistd.h>

#include <cstdio>

#include "braze/support/environment.h"
#include "braze/support/text.h"

namespace braze {

ProgressDisplay::ProgressDisplay()
    : is_terminal_(isatty(STDERR_FILENO) != 0 && environment_variable("TERM") != "dumb") {}

Reporter ProgressDisplay::reporter() {
  return {.on_progress = [this](std::string_view stage, int64_t done, int64_t total) { show(stage, done, total); },
          .on_note =
              [this](std::string_view message) {
                erase_live_line();
                fmt::print(stderr, "braze: {}\n", printable(message));
              }};
}

void ProgressDisplay::show(std::string_view stage, int64_t done, int64_t total) {
  using namespace std::chrono_literals;
  const Clock::time_point now = Clock::now();
  // A stage's start is always drawn, since nothing more may be heard of it for long.
  const bool is_due = is_terminal_ ? done == 0 || now - last_shown_ >= 50ms : now - last_shown_ >= 2s;
  if (!is_due) return;
  last_shown_ = now;
  erase_live_line();
  fmt::print(stderr, "braze: {}{} ({} s){}", printable(stage), total > 1 ? fmt::format(" {}/{}", done, total) : "",
             (now - start_) / 1s, is_terminal_ ? "" : "\n");
  has_live_line_ = is_terminal_;
}

void ProgressDisplay::erase_live_line() {
  if (has_live_line_) std::fputs("\r\x1b[K", stderr);
  has_live_line_ = false;
}

}  // namespace braze
