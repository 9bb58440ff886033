// The native backend's candidates, by anchor. A schedule is a few constants of a skeleton in kernels/.
#pragma once

#include <string>
#include <vector>

#include "braze/backends/codegen/kernel_writer.h"

namespace braze {

// In threads. A group is the four warps that issue a wgmma.
constexpr int kWarp = 32;
constexpr int kGroupThreads = 4 * kWarp;

// A candidate of one launch. It adds kThreads to the schedule.
Candidate native_candidate(KernelWriter& writer, std::string_view skeleton, const std::string& variant, KernelCall call,
                           double estimate_us);

// How much of the card `blocks` blocks keep busy, if it runs `per_multiprocessor` of them at once on each.
double occupancy(const Workload& workload, Dim blocks, double per_multiprocessor);

// Whether a step along the rows moves less far in memory than a step along a row, for the loads that take both.
bool results_are_neighbours(const Region& region, const Workload& workload);

Candidate native_pointwise(const Region& region, const Workload& workload);
std::vector<Candidate> native_reductions(const Region& region, const Workload& workload);
Candidate native_scan(const Region& region, const Workload& workload);
Candidate native_horizontal(const Region& region, const Workload& workload);
std::vector<Candidate> native_matmuls(const Region& region, const Workload& workload);

// Whether a matmul's operands are 16-bit, with K contiguous and every row on 16 bytes.
bool suits_tensor_cores(const Region& region);
// The same of the left operand, if the right one is packed and K is a multiple of 8.
bool suits_packed_kernels(const Region& region);
// The only ones that take a prologue.
std::vector<Candidate> native_streaming_matmuls(const Region& region, const Workload& workload);
std::vector<Candidate> native_few_rows_matmuls(const Region& region, const Workload& workload);
std::vector<Candidate> native_wgmma_matmuls(const Region& region, const Workload& workload);
std::vector<Candidate> native_mma_packed_matmuls(const Region& region, const Workload& workload);
std::vector<Candidate> native_wgmma_packed_matmuls(const Region& region, const Workload& workload);

std::vector<Candidate> native_attentions(const Region& region, const Workload& workload);
std::vector<Candidate> native_cached_attentions(const Region& region, const Workload& workload);

}  // namespace braze
