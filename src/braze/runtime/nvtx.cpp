#include "braze/runtime/nvtx.h"

#include "braze/support/locks.h"

#if defined(BRAZE_HAS_CUDA) && __has_include(<nvtx3/nvToolsExt.h>)
#include <nvtx3/nvToolsExt.h>

namespace braze {
namespace {

nvtxDomainHandle_t domain() {
  const ForkDelay delay;
  static auto* const handle = nvtxDomainCreateA("braze");
  return handle;
}

}  // namespace

NvtxRange::NvtxRange(const char* name) noexcept {
  const nvtxEventAttributes_t attributes{.version = NVTX_VERSION,
                                         .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE,
                                         .messageType = NVTX_MESSAGE_TYPE_ASCII,
                                         .message = {.ascii = name}};
  nvtxDomainRangePushEx(domain(), &attributes);
}

NvtxRange::~NvtxRange() { nvtxDomainRangePop(domain()); }

}  // namespace braze

#else

braze::NvtxRange::NvtxRange(const char* /*name*/) noexcept {}
braze::NvtxRange::~NvtxRange() = default;

#endif
