// NVRTC parses only one source at a time in a process, which is too few for more than some cores. So further cores each
// build in a braze-worker of their own.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <utility>

#include "braze/backends/toolchain.h"
#include "braze/support/process.h"

namespace braze {

// For one thread, which must outlive its use. The process starts when it is first needed.
class NvrtcProcess {
 public:
  explicit NvrtcProcess(std::function<void(std::string why)> on_fallback) : on_fallback_(std::move(on_fallback)) {}

  // If the process can't start, or dies, it calls `on_fallback` and builds here: that may be no fault of the source's.
  std::string build(const Toolchain& nvrtc, const std::string& source, const Target& target);

 private:
  std::function<void(std::string why)> on_fallback_;
  std::optional<ChildProcess> process_;
};

// The worker's side, which the argument asks for.
constexpr const char* kBuildingArgument = "--build";
void serve_builds(const Channel& channel);

}  // namespace braze
