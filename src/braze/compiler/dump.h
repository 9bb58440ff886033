#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>

#include "braze/backends/toolchain.h"
#include "braze/support/file.h"

namespace braze {

// Writes each stage's text into the --dump folder, if there is one.
class Dump {
 public:
  explicit Dump(std::string folder) : folder_(std::move(folder)) {}

  template <class Stage>
  void stage(std::string_view name, const Stage& result) {
    if (!folder_.empty()) write_scratch_file(fmt::format("{}/{:02}_{}.txt", folder_, count_++, name), to_text(result));
  }
  void kernel(const std::string& name, const KernelSource& source) const {
    const char* extension = source.toolchain == ToolchainKind::kHost ? "cpp" : "cu";
    if (!folder_.empty()) write_scratch_file(fmt::format("{}/kernels/{}.{}", folder_, name, extension), source.text);
  }

 private:
  std::string folder_;
  int count_ = 0;
};

}  // namespace braze
