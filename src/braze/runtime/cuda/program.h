// A Plan's cubins, loaded on a GPU.
#pragma once

#include <memory>

#include "braze/runtime/cuda/driver.h"
#include "braze/runtime/device.h"

namespace braze::cuda {

std::unique_ptr<Program> load_program(const Plan& plan, CUdevice device, CUcontext context);

}  // namespace braze::cuda
