// KernelCalls as launches of cubins.
#pragma once

#include <memory>
#include <string>

#include "braze/runtime/cuda/driver.h"
#include "braze/runtime/device.h"

namespace braze::cuda {

// Both need the context to be current.
class Cubin {
 public:
  Cubin(const Kernel& kernel, CUdevice device, CUcontext context);

  // Null if there are no blocks.
  std::unique_ptr<Step> prepare(const std::string& name, const KernelCall& call, const SymbolValues& symbols) const;

 private:
  Owned<CUmodule> module_;
  CUfunction function_ = nullptr;
  int sm_count_ = 0;
  int max_scratch_bytes_ = 0;
};

}  // namespace braze::cuda
