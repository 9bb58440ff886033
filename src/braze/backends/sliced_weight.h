// No library reads Braze's packed weights. So a generated kernel rewrites a slice of the channels into a workspace of
// bounded size, the library multiplies by that slice, and so on to the last.
#pragma once

#include <functional>

#include "braze/backends/native/kernels/gemm/configs.h"
#include "braze/backends/native/native.h"

namespace braze {

struct Slice {
  int64_t first = 0;
  int64_t channels = 0;

  // Where it starts in a row that has an element for each channel.
  BufferRef in(const BufferRef& row, DType dtype) const { return {row.buffer, row.offset + first * size_of(dtype)}; }
};

class SlicedWeight {
 public:
  // `rewriter` is the config of the kernel that rewrites the weight, in `bits` for each element.
  SlicedWeight(const Region& region, const Workload& workload, NativeConfig rewriter, int bits);

  // The same matmul with the workspace as its right operand, K contiguous, as if all the channels fitted there.
  const Region& unsliced() const { return unsliced_; }
  int64_t workspace_channels() const { return width_; }

  // Given a candidate for unsliced(), repeats its first launch for each slice, as `narrow` changes it.
  Candidate sliced(Candidate whole, const std::function<void(PlannedLaunch&, Slice)>& narrow) const;

 private:
  PlannedLaunch rewriting(Slice slice) const;

  const Region& region_;
  const Workload& workload_;
  NativeConfig rewriter_;
  int bits_;
  int64_t padded_depth_;
  int64_t width_;
  Region unsliced_;
};

}  // namespace braze
