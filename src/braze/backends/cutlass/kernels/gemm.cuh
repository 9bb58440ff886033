// What the CUTLASS skeletons share: the arguments of a call, the inputs of an epilogue, and the launch.
//
// The generated `Gemm` has Operand and Result, the layouts Left and Right, a list of Inputs, and
// finish(accumulated, inputs...), which is one element of the result.
#pragma once

#include <cutlass/layout/matrix.h>

#include <climits>
#include <type_traits>
#include <utility>

#include "braze/backends/cutlass/kernels/library.cuh"

namespace braze {

using cutlass::layout::ColumnMajor;
using cutlass::layout::RowMajor;

// What an input holds for each batch: [1], [N], [M, 1] or [M, N].
enum class Extent { kScalar, kRow, kColumn, kTile };

template <Extent kHolds, class T>
struct Input {
  static constexpr Extent kExtent = kHolds;
  using Element = T;
};

template <class... Inputs>
struct InputList {
  static constexpr int kCount = sizeof...(Inputs);

  // The place of the first input of that extent, or kCount.
  static constexpr int find(Extent extent) {
    int place = 0;
    (void)((Inputs::kExtent != extent && ++place != 0) && ...);
    return place;
  }
};

// Strides are in elements.
struct Strided {
  void* data;
  i64 leading_stride;
  i64 batch_stride;

  template <class T>
  __host__ __device__ T* in_batch(i64 batch) const {
    return static_cast<T*>(data) + batch * batch_stride;
  }
};

// The words of the LibraryCall.
template <class Gemm>
struct Call {
  i64 batches, rows, columns, depth;
  Strided left, right;
  Strided operands[Gemm::Inputs::kCount + 1];  // the inputs, then the result

  __host__ __device__ const Strided& result() const { return operands[Gemm::Inputs::kCount]; }
};

// An exact division branches, and a branch for each element keeps a warp from interleaving them.
BRAZE_FN f32 branchless_sigmoid(f32 x) {
  f32 y = 1 + fast_exp2(-1.44269504F * x);
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(y));
  return y;
}

// The attribute belongs to the current context. Setting it at every launch is cheap, and leaves no state to guard.
template <class Parameter>
const char* launch(void (*kernel)(Parameter), const cudaLaunchConfig_t& config, const Parameter& parameter) {
  const cudaError_t error =
      cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, int(config.dynamicSmemBytes));
  return failure_of(error != cudaSuccess ? error : cudaLaunchKernelEx(&config, kernel, parameter));
}

template <class Skeleton, class Gemm>
const char* run(const long long* arguments, void* stream, bool uses_pdl) {
  Call<Gemm> call;
  memcpy(&call, arguments, sizeof call);
  if ((call.batches | call.rows | call.columns | call.depth) >> 30 != 0) {
    return "CUTLASS takes no extent of 2^30 or more. Leave it out of --backends.";
  }
  return Skeleton::enqueue(call, static_cast<cudaStream_t>(stream), uses_pdl);
}

}  // namespace braze
