#include "braze/backends/native/native.h"

#include <algorithm>

#include "braze/backends/codegen/functors.h"
#include "braze/backends/codegen/program_printer.h"
#include "braze/backends/scatter.h"

namespace braze {

Candidate native_candidate(KernelWriter& writer, std::string_view skeleton, const std::string& variant, KernelCall call,
                           double estimate_us) {
  call.overlaps = true;
  writer.add_schedule("kThreads", call.threads);
  return {.name = variant.empty() ? std::string(skeleton) : fmt::format("{} {}", skeleton, variant),
          .launches = {writer.finish(ToolchainKind::kNvrtc, skeleton, std::move(call))},
          .estimate_us = estimate_us};
}

double occupancy(const Workload& workload, Dim blocks, double per_multiprocessor) {
  return std::min(1.0, std::max(workload(blocks), 1.0) / (workload.target.multiprocessors * per_multiprocessor));
}

Candidate native_pointwise(const Region& region, const Workload& workload) {
  constexpr int kThreads = 256;
  KernelWriter writer(region);
  const int lanes = widest_vector(region.body, region.domain[0]);
  write_pointwise(writer, lanes);
  return native_candidate(writer, "pointwise", "",
                          {.blocks = ceil_div(region.domain[0], int64_t{kThreads} * lanes), .threads = kThreads},
                          workload.estimate_us(region.bytes(), 0.85));
}

std::vector<Candidate> propose_native(const Region& region, const Workload& workload) {
  switch (region.anchor) {
    case Anchor::kPointwise:
      return {native_pointwise(region, workload)};
    case Anchor::kReduce:
      return native_reductions(region, workload);
    case Anchor::kScan:
      return {native_scan(region, workload)};
    case Anchor::kPack:
      return {native_pack(region, workload)};
    case Anchor::kScatter:
      return {scatter_candidate(region, workload, propose_native)};
    case Anchor::kMatMul:
      return native_matmuls(region, workload);
    case Anchor::kCachedAttention:
      return native_cached_attentions(region, workload);
    default:
      return native_attentions(region, workload);
  }
}

}  // namespace braze
