// A GPU as a Device. It uses the GPU's primary context, so it shares memory and streams with PyTorch and the like.
#pragma once

#include "braze/runtime/cuda/driver.h"
#include "braze/runtime/device.h"

namespace braze {

// Only for an ordinal that find_gpu accepts.
Device& cuda_device(int ordinal);

// Of a device that cuda_device returned.
CUcontext context_of(const Device& device);

}  // namespace braze
