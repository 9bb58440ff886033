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
  return std::min(1.0, std::max(workload(blocks), 1.0) / (workload.target.sm_count * per_multiprocessor));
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
  if (region.is<Pointwise>()) return {native_pointwise(region, workload)};
  if (region.is<Reduce>()) return native_reductions(region, workload);
  if (region.is<Scan>()) return {native_scan(region, workload)};
  if (region.is<HorizontalFusion>()) return {native_horizontal(region, workload)};
  if (region.is<Scatter>()) return {scatter_candidate(region, workload, propose_native)};
  if (region.is<MatMul>()) return native_matmuls(region, workload);
  if (region.is<CachedAttention>()) return native_cached_attentions(region, workload);
  return native_attentions(region, workload);
}

}  // namespace braze
