// The compilers that turn generated source into machine code.
#pragma once

#include <memory>
#include <string>

#include "braze/support/target.h"

namespace braze {

enum class ToolchainKind : uint8_t { kNvrtc, kHost };

struct KernelSource {
  ToolchainKind toolchain = ToolchainKind::kNvrtc;
  std::string skeleton;
  std::string text;
};

class Toolchain {
 public:
  virtual ~Toolchain() = default;
  // Its name, version and path, for people.
  virtual std::string description() const = 0;
  // A cubin or a shared library. Fails with the compiler's messages. Safe to call from many threads.
  virtual std::string build(const std::string& source, const Target& target) const = 0;
};

// Fails, saying what to install, if the compiler is missing.
std::unique_ptr<Toolchain> find_toolchain(ToolchainKind kind);

std::unique_ptr<Toolchain> find_nvrtc();
std::unique_ptr<Toolchain> find_host_compiler();

}  // namespace braze
