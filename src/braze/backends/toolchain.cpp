#include "braze/backends/toolchain.h"

#include "braze/support/error.h"

namespace braze {

std::unique_ptr<Toolchain> find_toolchain(ToolchainKind kind) {
  if (kind == ToolchainKind::kHost) return find_host_compiler();
#ifdef BRAZE_HAS_CUDA
  return kind == ToolchainKind::kNvcc ? find_nvcc() : find_nvrtc();
#else
  fail("this Braze was built without CUDA. Install the CUDA 13 toolkit and build it again, or use --target cpu.");
#endif
}

}  // namespace braze
