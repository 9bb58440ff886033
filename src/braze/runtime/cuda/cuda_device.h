// A GPU as a Device. It uses the GPU's primary context, so it shares memory and streams with PyTorch and the like.
#pragma once

#include "braze/runtime/device.h"

namespace braze {

// Only for an ordinal that find_gpu accepts.
Device& cuda_device(int ordinal);

}  // namespace braze
