// Streams, events and graphs.
#pragma once

#include <memory>

#include "braze/runtime/cuda/driver.h"
#include "braze/runtime/device.h"

namespace braze::cuda {

std::unique_ptr<Queue> make_queue(CUcontext context);

// A destroyed graph gives up what was attached to it on a thread where CUDA can't be called. This frees it.
void free_what_graphs_released();

}  // namespace braze::cuda
