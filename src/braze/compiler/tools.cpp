// The programs that a compile may need, for `braze doctor`.
#include "braze/backends/toolchain.h"
#include "braze/compiler/compiler.h"
#include "braze/support/error.h"
#include "braze/tuner/worker.h"

namespace braze {

std::vector<ToolStatus> find_tools() {
  std::vector<ToolStatus> tools;
  const auto probe = [&](const char* name, const auto& describe) {
    try {
      tools.push_back({name, true, describe()});
    } catch (const Error& error) {
      tools.push_back({name, false, error.what()});
    }
  };
  probe("NVRTC", [] { return find_toolchain(ToolchainKind::kNvrtc)->description(); });
  probe("nvcc", [] { return find_toolchain(ToolchainKind::kNvcc)->description(); });
  probe("C++ compiler", [] { return find_toolchain(ToolchainKind::kHost)->description(); });
  probe("worker", find_worker);
  return tools;
}

}  // namespace braze
