// A Plan's kernels, loaded on a GPU.
#pragma once

#include <memory>

#include "braze/runtime/cuda/driver.h"
#include "braze/runtime/device.h"
#include "braze/runtime/gpu.h"

namespace braze::cuda {

std::unique_ptr<Program> load_program(const Plan& plan, const GpuInfo& gpu, CUcontext context);

}  // namespace braze::cuda
