// KernelCalls as launches of cubins.
#pragma once

#include <memory>
#include <string>

#include "braze/runtime/cuda/driver.h"
#include "braze/runtime/device.h"
#include "braze/runtime/gpu.h"

namespace braze::cuda {

// Both need the context to be current.
class Cubin {
 public:
  // With `from_ptx`, the driver compiles the image's PTX for this GPU.
  Cubin(const Kernel& kernel, bool from_ptx, const GpuInfo& gpu, CUcontext context);

  // Null if there are no blocks.
  std::unique_ptr<Step> prepare(const std::string& name, const KernelCall& call, const SymbolValues& symbols) const;

 private:
  Owned<CUmodule> module_;
  CUfunction function_ = nullptr;
  int sm_count_ = 0;
  int max_scratch_bytes_ = 0;
};

}  // namespace braze::cuda
