#include "braze/backends/library_gemm.h"

#include <algorithm>

#include "braze/backends/native/native.h"

namespace braze {
namespace {

BufferRef at_element(const Region& region, int buffer, Dim element) {
  return {buffer, element * size_of(region.buffers[buffer].type.dtype)};
}

// The rest of the body as a pointwise region, which reads `value` from buffer `source`.
Region tail_region(const Region& region, const Candidate& candidate, int value, int source,
                   const std::vector<int>& rest) {
  Region tail{.domain = {product(region.domain)}, .buffers = region.buffers, .fault_sites = region.fault_sites};
  for (const TensorType& workspace : candidate.workspaces) tail.buffers.push_back({workspace});
  const Dim element = Dim::index(0, tail.domain[0]);
  const Index position = delinearize(element, region.domain);
  std::vector<int> new_ids(region.body.size());
  tail.body.push_back({Load{source, element}, tail.buffers[source].type.dtype});
  for (const int id : rest) {
    new_ids[id] = static_cast<int>(tail.body.size());
    Instruction& instruction = tail.body.emplace_back(region.body[id]);
    for (int& operand : instruction.operands) operand = operand == value ? 0 : new_ids[operand];
    if (Dim* expression = instruction.expression()) *expression = substitute_indices(*expression, position);
  }
  return tail;
}

}  // namespace

MatrixRef matrix_ref(const Region& region, size_t operand) {
  const Matrix& matrix = region.matrices[operand];
  const std::optional<Affine> batches = as_affine(matrix.base, 1);
  BRAZE_ASSERT(batches.has_value());
  const Dim columns = operand == 0 ? region.depth : region.domain[2];
  const bool row_major = matrix.column_stride == 1 && provably_le(columns, matrix.row_stride);
  return {at_element(region, matrix.buffer, batches->base), !row_major,
          row_major ? matrix.row_stride : matrix.column_stride, batches->strides[0]};
}

std::optional<MatrixRef> tile_ref(const Region& region, int buffer, Dim offset) {
  const std::optional<Affine> affine = as_affine(offset, 3);
  if (!affine || (affine->strides[2] != 1 && region.domain[2] != 1)) return std::nullopt;
  const Dim row_stride = region.domain[1] == 1 ? region.domain[2] : affine->strides[1];
  if (!provably_le(region.domain[2], row_stride) || !provably_le(0, affine->strides[0])) return std::nullopt;
  return MatrixRef{at_element(region, buffer, affine->base), false, row_stride, affine->strides[0]};
}

std::optional<BufferRef> row_ref(const Region& region, const Load& load) {
  const std::optional<Affine> affine = as_affine(load.offset, 3);
  if (!affine || affine->strides != std::vector<Dim>{0, 0, 1}) return std::nullopt;
  const BufferRef row = at_element(region, load.buffer, affine->base);
  return exact_div(row.offset, kBufferAlignment) ? std::optional(row) : std::nullopt;
}

bool has_depth(const Region& region) {
  return provably_le(1, region.depth) || exact_div(product(region.domain), region.depth).has_value();
}

std::vector<std::vector<int>> users_of(const ScalarProgram& program) {
  std::vector<std::vector<int>> users(program.size());
  for (const int id : needed_by(program, stores_of(program))) {
    for (const int operand : program[id].operands) users[operand].push_back(id);
  }
  return users;
}

Handover hand_over(const Region& region, const Workload& workload, int value, DType dtype, Candidate& candidate) {
  std::vector<int> stores = stores_of(region.body);
  const auto direct = std::ranges::find_if(
      stores, [&](int id) { return region.body[id].operands[0] == value && region.body[id].dtype == dtype; });
  Handover handover{.instructions = needed_by(region.body, {direct != stores.end() ? *direct : value})};
  auto buffer = static_cast<int>(region.buffers.size() + candidate.workspaces.size());
  if (direct == stores.end()) {
    candidate.workspaces.push_back({dtype, region.domain});
  } else {
    buffer = region.body[*direct].as<Store>()->buffer;
    stores.erase(direct);
  }
  handover.result = {{buffer, 0}, false, region.domain[2], region.domain[1] * region.domain[2]};
  if (stores.empty()) return handover;

  std::vector<bool> given(region.body.size());
  given[value] = true;
  const std::vector<int> rest = needed_by(region.body, stores, given);
  handover.tail = native_pointwise(tail_region(region, candidate, value, buffer, rest), workload);
  PlannedLaunch& launch = handover.tail->launches[0];
  launch.suffix = " (tail)";
  launch.instructions = rest;
  launch.runs_anchor = false;
  return handover;
}

}  // namespace braze
