// CUTLASS's GEMMs for 16-bit floats, each with an epilogue generated from the region. Sizes, strides and addresses are
// arguments, so one build serves every region and bucket with the same types, layouts and epilogue.
#include <algorithm>

#include "braze/backends/cutlass/epilogue.h"
#include "braze/backends/cutlass/rms_norm.h"
#include "braze/backends/cutlass/schedules.h"
#include "braze/backends/sliced_weight.h"
#include "braze/support/environment.h"
#include "braze/support/text.h"

namespace braze {
namespace {

constexpr int kResultLanes = 8;

// Places in kernels/gemm.cuh's Call.
constexpr size_t kColumnsWord = 2;
constexpr size_t kWordsPerMatrix = 3;
constexpr size_t kFirstOperandWord = 4 + 2 * kWordsPerMatrix;

bool suits_cutlass(const Region& region) {
  if (!is_half(region.matrix_type()) || !has_depth(region)) return false;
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
      "struct Schedule {{\n{}}};\n\nBRAZE_LIBRARY({})\n\n}}  // namespace braze\n",
      schedule.header, name_of(region.matrix_type()), layout(0), layout(1), epilogue.members, schedule.constants,
      schedule.skeleton);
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

// `original` decides the schedules. If its weights are packed, `region` reads them from a workspace.
std::vector<Candidate> gemms(const Region& region, const Region& original, const Epilogue& epilogue,
                             const Workload& workload) {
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
  for (const GemmSchedule& schedule : wanted(gemm_schedules(original, workload, epilogue.instructions))) {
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

// CUTLASS adds its zero after it has scaled, which rounds twice, and has one scale for each 64 of K.
bool suits_mixed_input(const Region& region, const WeightFormat& format, const Target& target) {
  return target.has_wgmma && target.has_tma && format.bits == 4 && format.zeros == Zeros::kMiddle &&
         format.group % kChunkDepth == 0 && region.domain[0] == 1 && !matrix_ref(region, 0).column_major;
}

std::vector<Candidate> mixed_input_gemms(const Region& region, const PackedWeight& packed, const Workload& workload) {
  if (!suits_mixed_input(region, packed.format, workload.target)) return {};
  const SlicedWeight weight(region, workload, RepackWeightsConfig{}, packed.format.bits);
  if (!suits_cutlass(weight.unsliced())) return {};
  const Epilogue epilogue = longest_epilogue(region);
  const auto narrow = [&](PlannedLaunch& launch, Slice slice) {
    std::vector<Argument>& words = std::get<LibraryCall>(launch.call).arguments;
    const auto move_right = [&](size_t operand, DType dtype) {
      auto& data = std::get<BufferRef>(words[kFirstOperandWord + operand * kWordsPerMatrix]);
      data = slice.in(data, dtype);
    };
    words[kColumnsWord] = Dim(slice.channels);
    for (size_t i = 0; i < epilogue.inputs.size(); ++i) {
      const auto& [extent, dtype, place] = epilogue.inputs[i];
      if (extent == EpilogueInput::Extent::kRow || extent == EpilogueInput::Extent::kTile) move_right(i, dtype);
    }
    move_right(epilogue.inputs.size(), epilogue.result_type);
    // The rest of kernels/mixed_gemm.cuh's Arguments.
    words.insert(words.end(), {slice.in({packed.scales}, region.matrix_type()),
                               ceil_div(region.columns(), kStripChannels) * kStripChannels, Dim(0),
                               Dim(packed.format.group), Dim(weight.workspace_channels())});
    launch.reads.push_back(packed.scales);
  };
  std::vector<Candidate> candidates = gemms(weight.unsliced(), region, epilogue, workload);
  for (Candidate& candidate : candidates) candidate = weight.sliced(candidate, narrow);
  return candidates;
}

}  // namespace

std::vector<Candidate> propose_cutlass(const Region& region, const Workload& workload) {
  if (region.is<Reduce>()) return cutlass_rms_norm(region, workload);
  if (!region.is<MatMul>()) return {};
  if (region.products_per_point() > 1) return products_and_tail(region, workload, propose_cutlass);
  if (region.packed()) return mixed_input_gemms(region, *region.packed(), workload);
  return suits_cutlass(region) ? gemms(region, region, longest_epilogue(region), workload) : std::vector<Candidate>();
}

}  // namespace braze
