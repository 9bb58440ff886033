#include "braze/backends/staged_operands.h"

#include <array>

#include "braze/backends/gemm_costs.h"
#include "braze/backends/library_gemm.h"
#include "braze/backends/native/kernels/gemm/configs.h"
#include "braze/backends/native/native.h"

namespace braze {
namespace {

constexpr int64_t kVector = 8;          // of K, for the 16-bit kernels that load without TMA
constexpr int64_t kPitchMultiple = 16;  // so that no two rows share a sector
constexpr double kManyRows = 128;       // with fewer, the time goes into the weights

Dim rounded_up(Dim size, int64_t multiple) { return ceil_div(size, multiple) * multiple; }

bool suits(const Region& region, size_t operand, Backend::Operands needs) {
  const MatrixRef matrix = matrix_ref(region, operand);
  const bool is_along_depth = matrix.column_major == (operand == 1);
  return has_aligned_lines(matrix, region.matrix_type()) && (is_along_depth || needs == Backend::Operands::kAligned);
}

// As lay_out_weights and pack_weights leave one: past K it is finite, so that the left operand's zeros cancel it.
bool has_padded_weight(const Region& region) {
  const Matrix& right = region.matmul().right;
  const RegionBuffer& buffer = region.buffers[right.buffer];
  const Dim pitch = rounded_up(region.depth(), kPitchMultiple);
  return region.packed() != nullptr || (buffer.is_weight && right.base == 0 && right.column_stride == pitch &&
                                        buffer.type.shape == Shape{region.columns(), pitch});
}

// Adds the copy to `staged`'s buffers, and makes it that operand.
PlannedLaunch stage(const Region& region, size_t operand, Region& staged) {
  Matrix& matrix = operand == 0 ? staged.matmul().left : staged.matmul().right;
  Matrix source = matrix;
  if (operand == 1) std::swap(source.row_stride, source.column_stride);
  const bool is_batched = matrix_ref(region, operand).batch_stride != 0;
  const Dim batches = is_batched ? region.domain[0] : 1;
  const Dim rows = operand == 0 ? region.domain[1] : region.columns();
  const Dim pitch = rounded_up(region.depth(), kPitchMultiple);
  matrix = {static_cast<int>(staged.buffers.size()), is_batched ? Dim::index(0, batches) * rows * pitch : 0, pitch, 1};
  if (operand == 1) std::swap(matrix.row_stride, matrix.column_stride);
  staged.buffers.push_back({{region.matrix_type(), {batches, rows, pitch}}});

  KernelWriter writer(staged);
  const std::array parts{writer.read_buffer(source.buffer), writer.integer(source.base),
                         writer.integer(source.row_stride), writer.integer(source.column_stride)};
  writer.add_member(fmt::format(
      "  using Operand = {};\n  BRAZE_FN Matrix<Operand> source(i64 i0) const {{ return {{{} + ({}), {}, {}}}; }}\n",
      name_of(region.matrix_type()), parts[0], parts[1], parts[2], parts[3]));
  writer.add_pointer("staged", writer.written_buffer(matrix.buffer));
  writer.add_size("rows", rows);
  writer.add_size("depth", region.depth());
  writer.add_size("pitch", pitch);
  const Dim tiles = ceil_div(rows, StageOperandConfig::kTile) * ceil_div(pitch, StageOperandConfig::kTile);
  PlannedLaunch launch =
      native_launch(writer, StageOperandConfig{.transposes = source.column_stride != 1}, {.blocks = batches * tiles});
  launch.suffix = operand == 0 ? " (left operand)" : " (right operand)";
  launch.instructions.clear();
  launch.runs_anchor = false;
  launch.flops = 0;
  launch.bytes = batches * rows * (region.depth() + pitch) * size_of(region.matrix_type());
  return launch;
}

}  // namespace

bool has_aligned_lines(const MatrixRef& matrix, DType dtype) {
  const int64_t elements = kBufferAlignment / size_of(dtype);
  return exact_div(matrix.data.offset, kBufferAlignment) && exact_div(matrix.leading_stride, elements) &&
         exact_div(matrix.batch_stride, elements);
}

bool straddles_sectors(const Region& region, size_t operand) {
  const Dim pitch = matrix_ref(region, operand).leading_stride;
  return pitch.is_constant() && pitch.value() * size_of(region.matrix_type()) % kSectorBytes != 0;
}

std::vector<Candidate> with_staged_operands(const Backend& backend, const Region& region, const Workload& workload) {
  if (backend.operands == Backend::Operands::kAsTheyAre || !region.is<MatMul>() || !has_depth(region)) return {};
  // A library's f32 kernels load single elements as fast as they multiply them.
  const bool is_16_bit = is_half(region.matrix_type());
  const bool needs_layout = backend.operands == Backend::Operands::kAlignedAlongDepth;
  if (!is_16_bit && !(needs_layout && region.matrix_type() == DType::kF32)) return {};

  const bool stages_right = region.packed() == nullptr && !suits(region, 1, backend.operands);
  const bool pads_depth = is_16_bit && region.depth().is_constant() && !exact_div(region.depth(), kVector) &&
                          (stages_right || has_padded_weight(region));
  Region staged = region;
  std::vector<PlannedLaunch> copies;
  const bool may_gain = is_16_bit && needs_layout && !stages_right && workload.target.has_tma &&
                        straddles_sectors(region, 0) && workload.for_configs()(region.domain[1]) >= kManyRows;
  if (pads_depth || may_gain || !suits(region, 0, backend.operands)) copies.push_back(stage(region, 0, staged));
  if (stages_right) copies.push_back(stage(region, 1, staged));
  if (copies.empty()) return {};
  if (pads_depth) staged.matmul().depth = rounded_up(region.depth(), kVector);

  std::vector<Candidate> candidates = backend.propose(staged, workload);
  if (backend.is_complete) candidates.erase(candidates.begin());  // the plain kernel needs no copy
  for (Candidate& candidate : candidates) {
    candidate.name += " on staged operands";
    candidate.launches.insert(candidate.launches.begin(), copies.begin(), copies.end());
    for (size_t i = staged.buffers.size(); i-- > region.buffers.size();) {
      candidate.workspaces.insert(candidate.workspaces.begin(), staged.buffers[i].type);
    }
    for (const PlannedLaunch& copy : copies) {
      candidate.estimate_us +=
          workload.costs.staging_start_us + workload.roofline_us(copy.bytes, workload.costs.staging_memory_share);
    }
  }
  return candidates;
}

}  // namespace braze
