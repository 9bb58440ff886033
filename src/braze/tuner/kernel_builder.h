// Builds generated kernels, each distinct source once.
#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>

#include "braze/backends/toolchain.h"
#include "braze/support/progress.h"

namespace braze {

class KernelBuilder {
 public:
  KernelBuilder(const Target& target, int jobs, const Reporter& reporter)
      : target_(target), jobs_(jobs), reporter_(reporter) {}

  // Builds those that aren't built yet, in parallel.
  void build(std::span<const KernelSource* const> sources);
  // Of a source that was built.
  const std::string& image(const KernelSource& source) const { return images_.at(source.text); }

  int64_t kernels_compiled() const { return std::ssize(images_); }

 private:
  const Target& target_;
  int jobs_;
  const Reporter& reporter_;
  std::map<ToolchainKind, std::unique_ptr<Toolchain>> toolchains_;
  std::map<std::string, std::string> images_;
};

}  // namespace braze
