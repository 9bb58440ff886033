#include "braze/tuner/measuring_turn.h"

#include <sys/file.h>

#include <cerrno>
#include <system_error>
#include <thread>

#include "braze/support/environment.h"
#include "braze/support/error.h"
#include "braze/support/text.h"

namespace braze {

MeasuringTurn::MeasuringTurn(const std::function<void()>& while_waiting) {
  const std::string path = environment_variable("BRAZE_TUNING_LOCK");
  if (path.empty()) return;
  file_.reset(std::fopen(path.c_str(), "ae"));
  while (!file_ || flock(fileno(file_.get()), LOCK_EX | LOCK_NB) != 0) {
    if (const int error = errno; !file_ || error != EWOULDBLOCK) {
      fail("BRAZE_TUNING_LOCK names {}, which can't be locked: {}. Correct it or unset it.", in_quotes(path),
           std::generic_category().message(error));
    }
    while_waiting();
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
}

// Closing isn't enough, since a forked child may have the file too.
MeasuringTurn::~MeasuringTurn() {
  if (file_) flock(fileno(file_.get()), LOCK_UN);
}

}  // namespace braze
