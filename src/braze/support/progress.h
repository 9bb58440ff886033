// How long work reports on itself. The library prints nothing: the command line and Python decide how to show it.
#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

namespace braze {

// Either may be empty. Calls come from any thread, but never two at once.
struct Reporter {
  // `done` of `total` steps of `stage` are finished. Throwing from here cancels the work.
  std::function<void(std::string_view stage, int64_t done, int64_t total)> on_progress;
  // Something that the user should know, such as the target chosen or a backend that is missing.
  std::function<void(std::string_view message)> on_note;

  void progress(std::string_view stage, int64_t done, int64_t total) const {
    if (on_progress) on_progress(stage, done, total);
  }
  void note(std::string_view message) const {
    if (on_note) on_note(message);
  }
};

}  // namespace braze
