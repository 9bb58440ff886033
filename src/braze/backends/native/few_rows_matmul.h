// The schedules of kernels/few_rows_matmul.cuh's pipeline, whatever form the weights have.
#pragma once

#include <functional>
#include <optional>

#include "braze/backends/backend.h"

namespace braze {

struct MmaTiling {
  static constexpr int kWarps = 8;

  int channels = 0;
  int tokens = 0;
  int warp_channels = 0;
  int warp_tokens = 0;
  int depth = 0;             // of a stage
  int64_t weight_bytes = 0;  // in a stage
  double decoding = 0;       // the instructions that it takes to make an A fragment
  int split = 1;             // blocks that share K

  int depth_warps() const { return kWarps / (channels / warp_channels * (tokens / warp_tokens)); }
};

// The most promising of the tilings that `tile` gives, each with K split in every way that the target allows.
std::vector<Candidate> mma_matmuls(const Region& region, const Workload& workload, std::string_view skeleton,
                                   const std::function<std::optional<MmaTiling>(int channels, int tokens)>& tile);

}  // namespace braze
