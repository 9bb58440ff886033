#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>

#include "braze/backends/toolchain.h"
#include "braze/support/output_guard.h"

namespace braze {

// Writes each stage's text into the --dump folder, if there is one.
class Dump {
 public:
  Dump(std::string folder, OutputGuard& guard);

  template <class Stage>
  void stage(std::string_view name, const Stage& result) {
    if (!folder_.empty()) write(fmt::format("{:02}_{}.txt", count_++, name), to_text(result));
  }
  void kernel(const std::string& name, const KernelSource& source);

 private:
  void write(const std::string& name, const std::string& text);

  std::string folder_;
  OutputGuard& guard_;
  int count_ = 0;
};

}  // namespace braze
