// The configs of a horizontal fusion's members. They are small, so what counts is that each thread has little to do
// in turn.
#include <algorithm>
#include <bit>

#include "braze/backends/codegen/functors.h"
#include "braze/backends/codegen/horizontal_writer.h"
#include "braze/backends/codegen/program_printer.h"
#include "braze/backends/native/kernels/reduction/configs.h"
#include "braze/backends/native/native.h"

namespace braze {
namespace {

constexpr int kThreads = 256;
constexpr int kWarps = kThreads / kWarpSize;

PlannedLaunch pointwise(KernelWriter& writer) {
  const Region& region = writer.region();
  const int lanes = widest_vector(region.body, region.domain[0]);
  write_pointwise(writer, lanes);
  return native_launch(writer, PointwiseConfig{kThreads},
                       {.blocks = ceil_div(region.domain[0], int64_t{kThreads} * lanes)});
}

PlannedLaunch plain_rows(KernelWriter& writer, const NativeConfig& config, int rows_per_block) {
  write_rows(writer, 1, 0);
  return native_launch(writer, config, {.blocks = ceil_div(writer.region().domain[0], rows_per_block)});
}

PlannedLaunch reduction(KernelWriter& writer, const Workload& workload) {
  constexpr int64_t kMaxSlots = 4;
  constexpr int64_t kMaxColumnTerms = int64_t{16} * kWarps;
  const Region& region = writer.region();
  const int64_t width = region.domain[1].evaluate(workload.symbols);
  if (width <= kMaxColumnTerms && results_are_neighbours(region, workload)) {
    return plain_rows(writer, ColumnReduceConfig{kWarps}, kWarpSize);
  }
  const int lanes = widest_vector(region.body, region.domain[1]);
  const auto threads = static_cast<int64_t>(std::bit_ceil<uint64_t>(std::clamp<int64_t>(width / lanes, 1, kThreads)));
  const int64_t needed = (region.domain[1].bounds().max / lanes - 1) / threads + 1;
  const int slots = needed <= kMaxSlots ? static_cast<int>(needed) : 0;
  write_rows(writer, lanes, slots);
  const RowReduceConfig config{kThreads, static_cast<int>(threads), slots};
  return native_launch(writer, config, {.blocks = ceil_div(region.domain[0], config.rows_per_block())});
}

}  // namespace

Candidate native_horizontal(const Region& region, const Workload& workload) {
  const auto write_member = [&](KernelWriter& writer) {
    const Region& member = writer.region();
    if (member.is<Pointwise>()) return pointwise(writer);
    return member.is<Reduce>() ? reduction(writer, workload) : plain_rows(writer, ScanConfig{kWarps}, kWarps);
  };
  Candidate candidate{.name = HorizontalConfig::kSkeleton.name,
                      .launches = write_horizontal(region, HorizontalConfig{kThreads}, write_member)};
  for (const PlannedLaunch& launch : candidate.launches)
    candidate.estimate_us += workload.estimate_us(launch.bytes, 0.5);
  return candidate;
}

}  // namespace braze
