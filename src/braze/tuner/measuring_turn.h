// Compiles that name one file in $BRAZE_TUNING_LOCK build at the same time, and measure one at a time.
#pragma once

#include <cstdio>
#include <functional>
#include <memory>

namespace braze {

// Holds that file's lock, if one is named.
class MeasuringTurn {
 public:
  // Calls `while_waiting` now and then, which may throw to give up.
  explicit MeasuringTurn(const std::function<void()>& while_waiting);
  MeasuringTurn(const MeasuringTurn&) = delete;
  MeasuringTurn& operator=(const MeasuringTurn&) = delete;
  ~MeasuringTurn();

 private:
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_{nullptr, std::fclose};
};

}  // namespace braze
