// Progress and notes on standard error: one live line on a terminal, and a line every few seconds anywhere else.
#pragma once

#include <chrono>

#include "braze/support/progress.h"

namespace braze {

class ProgressDisplay {
 public:
  ProgressDisplay();
  ProgressDisplay(const ProgressDisplay&) = delete;
  ProgressDisplay& operator=(const ProgressDisplay&) = delete;
  ~ProgressDisplay() { erase_live_line(); }

  // Valid while this lives.
  Reporter reporter();
  // Before anything else is written there.
  void erase_live_line();

 private:
  using Clock = std::chrono::steady_clock;

  void show(std::string_view stage, int64_t done, int64_t total);

  bool is_terminal_;
  bool has_live_line_ = false;
  Clock::time_point start_ = Clock::now();
  Clock::time_point last_shown_ = start_;
};

}  // namespace braze
