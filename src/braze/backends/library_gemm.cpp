#include "braze/backends/library_gemm.h"

#include <algorithm>

#include "braze/backends/native/native.h"

namespace braze {
namespace {

BufferRef at_element(const Region& region, int buffer, Dim element) {
  return {buffer, element * size_of(region.buffers[buffer].type.dtype)};
}

// The instructions `rest` as a pointwise launch. It reads the others that they need from `source`, where a point's
// values are neighbours.
Candidate tail_of(const Region& region, const Workload& workload, const std::vector<TensorType>& workspaces, int source,
                  const std::vector<int>& rest) {
  Region tail{.domain = {product(region.domain)}, .buffers = region.buffers, .fault_sites = region.fault_sites};
  for (const TensorType& workspace : workspaces) tail.buffers.push_back({workspace});
  const Dim element = Dim::index(0, tail.domain[0]);
  const Index position = delinearize(element, region.domain);
  for (int part = 0; part < region.products_per_point(); ++part) {
    tail.body.push_back({Load{source, element * region.products_per_point() + part}, tail.buffers[source].type.dtype});
  }
  std::vector<int> new_ids;
  for (const Instruction& instruction : region.body) {
    new_ids.push_back(instruction.is<Accumulated>() ? instruction.as<Accumulated>()->part : 0);
  }
  for (const int id : rest) {
    new_ids[id] = static_cast<int>(tail.body.size());
    Instruction& instruction = tail.body.emplace_back(region.body[id]);
    for (int& operand : instruction.operands) operand = new_ids[operand];
    if (Dim* expression = instruction.expression()) *expression = substitute_indices(*expression, position);
  }
  Candidate candidate = native_pointwise(tail, workload);
  PlannedLaunch& launch = candidate.launches[0];
  launch.suffix = " (tail)";
  launch.instructions = rest;
  launch.runs_anchor = false;
  return candidate;
}

}  // namespace

MatrixRef matrix_ref(const Region& region, size_t operand) {
  const Matrix& matrix = operand == 0 ? region.matmul().left : region.matmul().right;
  const std::optional<Affine> batches = as_affine(matrix.base, 1);
  BRAZE_ASSERT(batches.has_value());
  const Dim columns = operand == 0 ? region.depth() : region.columns();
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
  return provably_le(1, region.depth()) || exact_div(product(region.domain), region.depth()).has_value();
}

int accumulator_of(const ScalarProgram& body) {
  return static_cast<int>(std::ranges::find_if(body, &Instruction::is<Accumulated>) - body.begin());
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
  handover.tail = tail_of(region, workload, candidate.workspaces, buffer, needed_by(region.body, stores, given));
  return handover;
}

std::vector<Candidate> products_and_tail(const Region& region, const Workload& workload,
                                         decltype(Backend::propose) propose) {
  Region bare = region;
  bare.domain[2] = region.columns();
  bare.matmul().products_per_point = 1;
  const TensorType products{region.matmul().product_type, bare.domain};
  const auto buffer = static_cast<int>(region.buffers.size());
  bare.buffers.push_back({products, true});
  const Dim offset = linearize(identity_index(bare.domain), bare.domain);
  bare.body = {{Accumulated{}, compute_type(region.matrix_type())}, {Store{buffer, offset}, products.dtype, {0}}};

  std::vector<bool> given;
  for (const Instruction& instruction : region.body) given.push_back(instruction.is<Accumulated>());
  const std::vector<int> rest = needed_by(region.body, stores_of(region.body), given);
  const Candidate tail = tail_of(region, workload, {products}, buffer, rest);
  std::vector<Candidate> candidates = propose(bare, workload);
  for (Candidate& candidate : candidates) {
    for (PlannedLaunch& launch : candidate.launches) launch.instructions.clear();
    candidate.name += " and a tail";
    candidate.workspaces.insert(candidate.workspaces.begin(), products);
    candidate.launches.push_back(tail.launches[0]);
    candidate.estimate_us += tail.estimate_us;
  }
  return candidates;
}

}  // namespace braze
