// The compilers that turn generated source into machine code.
#pragma once

#include <memory>
#include <string>

#include "braze/plan/plan.h"
#include "braze/support/target.h"

namespace braze {

enum class ToolchainKind : uint8_t { kNvrtc, kHost, kNvcc };

struct KernelSource {
  ToolchainKind toolchain = ToolchainKind::kNvrtc;
  std::string skeleton;
  std::string text;
  int build_seconds = 1;  // roughly, on one core
  std::string symbol = kKernelEntry;
};

class Toolchain {
 public:
  virtual ~Toolchain() = default;
  // Its name, version and path, for people.
  virtual std::string description() const = 0;
  // All that decides what it builds from a source and the embedded headers: its version, its flags, and any headers of
  // its own. It holds no path, so that it is the same on like machines.
  virtual std::string fingerprint(const Target& target) const = 0;
  // If it is a library of this process.
  virtual std::string library_path() const { return {}; }
  // About the most memory that one build takes.
  virtual int64_t memory_per_build() const { return int64_t{256} << 20; }
  // A cubin or a shared library. Fails with the compiler's messages. Safe to call from many threads.
  virtual std::string build(const std::string& source, const Target& target) const = 0;
};

// Fails, saying what to install, if the compiler is missing.
std::unique_ptr<Toolchain> find_toolchain(ToolchainKind kind);

std::unique_ptr<Toolchain> find_nvrtc();
std::unique_ptr<Toolchain> find_nvcc();
std::unique_ptr<Toolchain> find_host_compiler();

}  // namespace braze
