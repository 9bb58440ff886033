// CUTLASS's GEMMs for 16-bit floats and FP8, each with an epilogue generated from the region. Sizes, strides and
// addresses are arguments, so one build serves every region and bucket with the same types, layouts and epilogue.
#include <algorithm>

#include "braze/backends/cutlass/epilogue.h"
#include "braze/backends/cutlass/rms_norm.h"
#include "braze/backends/cutlass/schedules.h"
#include "braze/backends/library_gemm.h"
#include "braze/support/environment.h"
#include "braze/support/text.h"

namespace braze {
namespace {

constexpr int kResultLanes = 8;

bool suits_cutlass(const Region& region) {
  if (!is_narrow(region.matrix_type()) || !has_depth(region)) return false;
  const MatrixRef left = matrix_ref(region, 0);
  const MatrixRef right = matrix_ref(region, 1);
  return exact_div(region.domain[2], kResultLanes) &&
         is_aligned(left, left.column_major ? region.domain[1] : region.depth(), region.matrix_type()) &&
         is_aligned(right, right.column_major ? region.depth() : region.domain[2], region.matrix_type());
}

std::string source_text(const Region& region, const Epilogue& epilogue, const GemmSchedule& schedule) {
  const auto layout = [&](size_t operand) {
    return matrix_ref(region, operand).column_major ? "ColumnMajor" : "RowMajor";
  };
  return fmt::format(
      "#include \"braze/backends/cutlass/kernels/{}.cuh\"\n\nnamespace braze {{\n\n"
      "struct Gemm {{\n  using Operand = {};\n  using Left = {};\n  using Right = {};\n{}}};\n\n"
      "struct Schedule {{\n{}}};\n\nBRAZE_LIBRARY_ENTRY(run<Skeleton<Schedule, Gemm>, Gemm>)\n\n}}  // namespace "
      "braze\n",
      schedule.header, name_of(region.matrix_type()), layout(0), layout(1), epilogue.members, schedule.constants);
}

// The launch but for its source, which alone depends on the schedule. Its arguments are kernels/gemm.cuh's Call.
PlannedLaunch gemm_launch(const Region& region, const Epilogue& epilogue, const Handover& handover) {
  const Shape& domain = region.domain;
  LibraryCall call{.arguments = {domain[0], domain[1], domain[2], region.depth()}, .work = product(domain)};
  PlannedLaunch launch{.writes = {handover.result.data.buffer},
                       .instructions = handover.instructions,
                       .flops = region.flops(),
                       .bytes = domain[0] * (domain[1] + domain[2]) * region.depth() * size_of(region.matrix_type()) +
                                call.work * size_of(epilogue.result_type)};
  const auto pass = [&](const MatrixRef& matrix) {
    call.arguments.insert(call.arguments.end(), {matrix.data, matrix.leading_stride, matrix.batch_stride});
  };
  const auto read = [&](const MatrixRef& matrix) {
    pass(matrix);
    if (std::ranges::count(launch.reads, matrix.data.buffer) == 0) launch.reads.push_back(matrix.data.buffer);
  };
  read(matrix_ref(region, 0));
  read(matrix_ref(region, 1));
  for (const EpilogueInput& input : epilogue.inputs) {
    read(input.place);
    if (input.extent == EpilogueInput::Extent::kTile) launch.bytes = launch.bytes + call.work * size_of(input.dtype);
  }
  pass(handover.result);
  launch.call = std::move(call);
  return launch;
}

// $BRAZE_CUTLASS_KERNELS narrows them to those with that text in their names.
std::vector<GemmSchedule> wanted(const std::vector<GemmSchedule>& schedules) {
  const std::string text = environment_variable("BRAZE_CUTLASS_KERNELS");
  if (text.empty()) return schedules;
  std::vector<GemmSchedule> kept;
  std::ranges::copy_if(schedules, std::back_inserter(kept),
                       [&](const GemmSchedule& schedule) { return schedule.name.find(text) != std::string::npos; });
  if (kept.empty()) {
    fail("BRAZE_CUTLASS_KERNELS is {}, which is part of no kernel's name. This target has: {}.", in_quotes(text),
         join(schedules, ", ", [](const GemmSchedule& schedule) { return schedule.name; }));
  }
  return kept;
}

std::vector<Candidate> gemms(const Region& region, const Workload& workload) {
  const Epilogue epilogue = longest_epilogue(region);
  Candidate common;
  const Handover handover = hand_over(region, workload, epilogue.value, epilogue.result_type, common);
  common.launches = {gemm_launch(region, epilogue, handover)};
  if (handover.tail) common.launches.push_back(handover.tail->launches[0]);

  // Memory and arithmetic never overlap wholly, which also ranks the tiles where memory takes longer.
  constexpr double kExposed = 0.25;
  const double launch_us = workload.estimate_us(0, 1);
  const double memory_us = workload.estimate_us(common.launches[0].bytes, 0.85) - launch_us;
  // CUTLASS reads a scalar before it waits for the previous launch, which may be the one that writes it.
  const bool has_scalar =
      std::ranges::count(epilogue.inputs, EpilogueInput::Extent::kScalar, &EpilogueInput::extent) > 0;
  std::vector<Candidate> candidates;
  for (const GemmSchedule& schedule : wanted(gemm_schedules(region, workload, epilogue.instructions))) {
    Candidate& candidate = candidates.emplace_back(common);
    candidate.name = schedule.name + (handover.tail ? " and a tail" : "");
    candidate.launches[0].source = {ToolchainKind::kNvcc, std::string(schedule.header),
                                    source_text(region, epilogue, schedule), schedule.build_seconds};
    std::get<LibraryCall>(candidate.launches[0].call).uses_pdl = schedule.header != "ampere_gemm" && !has_scalar;
    candidate.estimate_us = launch_us + std::max(schedule.compute_us, memory_us + kExposed * schedule.compute_us) +
                            (handover.tail ? handover.tail->estimate_us : 0);
  }
  return candidates;
}

}  // namespace

std::vector<Candidate> propose_cutlass(const Region& region, const Workload& workload) {
  if (region.is<Reduce>()) return cutlass_rms_norm(region, workload);
  if (!region.is<MatMul>() || region.packed()) return {};
  if (region.matrix_type() == DType::kE4M3 && !workload.target.has_wgmma) return {};
  if (region.products_per_point() > 1) return products_and_tail(region, workload, propose_cutlass);
  return suits_cutlass(region) ? gemms(region, workload) : std::vector<Candidate>();
}

}  // namespace braze
