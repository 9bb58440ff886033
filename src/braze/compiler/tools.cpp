// The programs that a compile may need, for `braze doctor`.
#include "braze/backends/toolchain.h"
#include "braze/compiler/compiler.h"
#include "braze/support/error.h"
#include "braze/tuner/worker.h"

namespace braze {

ToolStatus probe_tool(std::string name, std::string (*describe)()) {
  try {
    return {name, true, describe()};
  } catch (const Error& error) {
    return {std::move(name), false, error.what()};
  }
}

std::vector<ToolStatus> find_tools() {
  return {probe_tool("NVRTC", [] { return find_toolchain(ToolchainKind::kNvrtc)->description(); }),
          probe_tool("nvcc", [] { return find_toolchain(ToolchainKind::kNvcc)->description(); }),
          probe_tool("C++ compiler", [] { return find_toolchain(ToolchainKind::kHost)->description(); }),
          probe_tool("worker", find_worker)};
}

}  // namespace braze
