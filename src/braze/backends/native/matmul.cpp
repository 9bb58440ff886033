// Schedules for matmul.
#include "braze/backends/codegen/functors.h"
#include "braze/backends/codegen/program_printer.h"
#include "braze/backends/native/native.h"

namespace braze {
namespace {

Candidate plain_matmul(const Region& region, const Workload& workload) {
  constexpr int kTile = 64;
  constexpr int kThreadSide = 4;
  KernelWriter writer(region);
  write_matmul(writer, widest_vector(region.body, region.domain[2], kThreadSide));
  writer.add_schedule("kTile", kTile);
  const Dim blocks = region.domain[0] * ceil_div(region.domain[1], kTile) * ceil_div(region.domain[2], kTile);
  const double rate = 0.3 * workload.target.f32_flops * occupancy(workload, blocks, 2);
  return native_candidate(writer, "plain_matmul", "",
                          {.blocks = blocks, .threads = kTile * kTile / (kThreadSide * kThreadSide)},
                          workload.estimate_us(region.bytes(), 0.5, blocks * (2 * kTile * kTile) * region.depth, rate));
}

}  // namespace

std::vector<Candidate> native_matmuls(const Region& region, const Workload& workload) {
  return {plain_matmul(region, workload)};
}

}  // namespace braze
