// The CPU backend: one way to run each region, as tasks for the runtime's threads.
#include <algorithm>

#include "braze/backends/cache_append.h"
#include "braze/backends/codegen/attention_functors.h"
#include "braze/backends/codegen/functors.h"
#include "braze/backends/codegen/horizontal_writer.h"
#include "braze/backends/codegen/program_printer.h"
#include "braze/backends/cpu/kernels/configs.h"

namespace braze {
namespace {

// Enough work that handing out the task costs little beside it.
constexpr int64_t kTaskElements = 16384;

PlannedLaunch pointwise(KernelWriter& writer) {
  const Region& region = writer.region();
  const int lanes = widest_vector(region.body, region.domain[0]);
  write_pointwise(writer, lanes);
  return writer.finish(ToolchainKind::kHost, CpuPointwiseConfig{kTaskElements / lanes},
                       {.blocks = ceil_div(region.domain[0], kTaskElements)});
}

PlannedLaunch rows(KernelWriter& writer) {
  constexpr int64_t kUnknownWidth = 1024;
  const Region& region = writer.region();
  const int lanes = region.is<Scan>() ? 1 : widest_vector(region.body, region.domain[1]);
  const int64_t width = std::clamp<int64_t>(region.domain[1].constant().value_or(kUnknownWidth), 1, kTaskElements);
  write_rows(writer, lanes, 0);
  return writer.finish(ToolchainKind::kHost, CpuRowsConfig{lanes, kTaskElements / width},
                       {.blocks = ceil_div(region.domain[0], kTaskElements / width)});
}

// Results are held as accumulators, and narrow operands are widened to them.
Dim scratch_bytes(const Region& region, Dim results, Dim operands) {
  const DType dtype = region.matrix_type();
  return (results + (is_narrow(dtype) ? operands : 0)) * size_of(compute_type(dtype));
}

PlannedLaunch matmul(KernelWriter& writer) {
  constexpr int64_t kRows = 256;
  constexpr int kLanes = 8;
  const Region& region = writer.region();
  // In decoding, which packed weights are for, a few rows have to keep all the threads busy.
  const int64_t columns = region.packed() || region.domain[1].bounds().max <= 16 ? 64 : 192;
  write_matmul(writer, matmul_lanes(region, kLanes, kLanes * sizeof(float)));
  const Dim slots = row_slots(region, kRows);
  const Dim height = min(region.domain[1], kRows);
  const Dim width = min(region.columns(), columns);
  const Dim scratch =
      region.packed() ? scratch_bytes(region, (height + ceil_div(region.depth(), kChunkDepth) * kChunkDepth) * columns,
                                      height * region.depth())
                      : scratch_bytes(region, height * width, (height + width) * region.depth());
  return writer.finish(
      ToolchainKind::kHost, CpuMatmulConfig{kRows, columns},
      {.blocks = region.domain[0] * slots * ceil_div(region.columns(), columns), .scratch_bytes = scratch});
}

PlannedLaunch attention(KernelWriter& writer) {
  constexpr int64_t kRows = 64;
  const Region& region = writer.region();
  write_attention(writer, widest_vector(region.body, region.domain[2]));
  const Dim width = region.domain[2];
  const Dim height = min(region.domain[1], kRows);
  const Dim keys = region.attention().keys;
  const Dim results = height * (keys + width);
  const Dim operands = height * region.depth() + keys * (region.depth() + width);
  return writer.finish(ToolchainKind::kHost, CpuAttentionConfig{kRows},
                       {.blocks = region.domain[0] * query_tiles(region, kRows),
                        .scratch_bytes = region.paged() != nullptr ? scratch_bytes(region, results + operands, 0)
                                                                   : scratch_bytes(region, results, operands)});
}

PlannedLaunch launch_for(KernelWriter& writer) {
  const Region& region = writer.region();
  if (region.is<Pointwise>()) return pointwise(writer);
  if (region.is<MatMul>()) return matmul(writer);
  return region.multiplies_matrices() ? attention(writer) : rows(writer);
}

std::vector<Candidate> only_candidate(const Region& region, const Workload& workload) {
  KernelWriter writer(region);
  Candidate candidate{.launches = region.is<HorizontalFusion>()
                                      ? write_horizontal(region, CpuHorizontalConfig{}, launch_for)
                                      : std::vector{launch_for(writer)}};
  candidate.name = candidate.launches[0].source->skeleton;
  candidate.estimate_us = workload.estimate_us(region.bytes(), 1, region.flops(), workload.target.f32_flops);
  if (region.multiplies_matrices() && is_float(region.matrix_type())) candidate.libraries = {kOpenBlasLibrary};
  return {candidate};
}

}  // namespace

std::vector<Candidate> propose_cpu(const Region& region, const Workload& workload) {
  if (region.paged() != nullptr) return attend_after_append(region, workload, only_candidate);
  return only_candidate(region, workload);
}

}  // namespace braze
