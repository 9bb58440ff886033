// Ranges that Nsight Systems and other NVTX tools show, in the domain "braze".
#pragma once

namespace braze {

// Lasts as long as this object. With no tool listening, it tests two null pointers.
class NvtxRange {
 public:
  explicit NvtxRange(const char* name) noexcept;
  NvtxRange(const NvtxRange&) = delete;
  NvtxRange& operator=(const NvtxRange&) = delete;
  ~NvtxRange();  // NOLINT(performance-trivially-destructible): trivial only in a build without NVTX
};

}  // namespace braze
