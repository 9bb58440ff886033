// GemmCalls as calls of cuBLASLt.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "braze/runtime/cuda/cublaslt.h"
#include "braze/runtime/device.h"

namespace braze::cuda {

class Matmul;

// Prepares the GEMMs of one shape. Those that pose one problem, as each layer's do, share descriptors and an algorithm.
class GemmPreparer {
 public:
  GemmPreparer(CUcontext context, int capability, std::span<const Buffer> buffers, const SymbolValues& symbols)
      : context_(context), capability_(capability), buffers_(buffers), symbols_(symbols) {}

  // Null if the result is empty.
  std::unique_ptr<Step> prepare(const std::string& name, const GemmCall& call);

 private:
  CUcontext context_;
  int capability_;  // the GPU's
  std::span<const Buffer> buffers_;
  const SymbolValues& symbols_;
  std::vector<std::shared_ptr<Matmul>> matmuls_;
};

// The algorithm that a step from a GemmPreparer runs, as a plan stores it.
GemmAlgorithm algorithm_of(const Step& step);

}  // namespace braze::cuda
