// A Reservation, by CUDA's virtual memory management.
#pragma once

#include "braze/runtime/cuda/driver.h"
#include "braze/runtime/device.h"

namespace braze::cuda {

// `fail_for_memory` is told how many bytes the GPU didn't have, and throws.
std::unique_ptr<Reservation> make_reservation(CUdevice device, CUcontext context, int64_t most_bytes,
                                              std::function<void(int64_t)> fail_for_memory);

}  // namespace braze::cuda
