#include "braze/compiler/compare/reference.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "braze/graph/evaluate.h"
#include "braze/support/parallel.h"

namespace braze {
namespace {

Tensor widened(const Tensor& tensor) { return is_half(tensor.dtype()) ? tensor.cast(DType::kF32) : tensor; }

// A task takes a few rows, so that each row of the right operand serves them all from the cache.
template <class T>
Tensor multiply(const Tensor& left, const Tensor& right, const Extents& extents) {
  constexpr int64_t kTaskRows = 16;
  Tensor result(left.dtype(), extents);
  if (result.size() == 0) return result;
  std::fill_n(result.mutable_data<T>(), result.size(), T{});
  const int64_t rows = extents[extents.size() - 2];
  const int64_t columns = extents.back();
  const int64_t depth = left.extents().back();
  const int64_t tasks_per_matrix = (rows + kTaskRows - 1) / kTaskRows;
  parallel_for(result.size() / (rows * columns) * tasks_per_matrix, core_count(), [&](int64_t task) {
    const int64_t matrix = task / tasks_per_matrix;
    const int64_t first = matrix * rows + task % tasks_per_matrix * kTaskRows;
    const int64_t end = std::min(first + kTaskRows, (matrix + 1) * rows);
    for (int64_t k = 0; k < depth; ++k) {
      const T* terms = right.data<T>() + (matrix * depth + k) * columns;
      for (int64_t row = first; row < end; ++row) {
        T* const sums = result.mutable_data<T>() + row * columns;
        const T factor = left.data<T>()[row * depth + k];
        for (int64_t i = 0, count = columns; i < count; ++i) sums[i] += factor * terms[i];
      }
    }
  });
  return result;
}

Tensor evaluate_matmul(const Tensor& left, const Tensor& right, const Extents& extents) {
  if (left.dtype() == DType::kF32) return multiply<float>(left, right, extents);
  if (left.dtype() == DType::kF64) return multiply<double>(left, right, extents);
  return multiply<uint64_t>(left.cast(DType::kU64), right.cast(DType::kU64), extents);
}

// Gives each row's fold, or if `extents` are the operand's, every step of it.
template <class Wide>
Tensor fold_rows(const Tensor& operand, const Extents& extents, Wide (*combine)(const Wide*), Wide identity) {
  const bool is_scan = extents.size() == operand.extents().size();
  const int64_t width = operand.extents().back();
  const int64_t rows = element_count(std::span(operand.extents()).first(operand.extents().size() - 1));
  Tensor result(operand.dtype(), extents);
  for (int64_t row = 0; row < rows; ++row) {
    Wide total = identity;
    for (int64_t at = row * width; at < (row + 1) * width; ++at) {
      total = combine(std::array{total, operand.data<Wide>()[at]}.data());
      if (is_scan) result.mutable_data<Wide>()[at] = total;
    }
    if (!is_scan) result.mutable_data<Wide>()[row] = total;
  }
  return result;
}

Tensor evaluate_fold(Reduction reduction, const Tensor& operand, const Extents& extents) {
  const FunctionInfo& info = info_of(combiner_of(reduction));
  const auto which = static_cast<size_t>(reduction);  // sum, product, min, max
  const DType dtype = operand.dtype();
  if (is_float(dtype)) {
    constexpr double kInfinity = std::numeric_limits<double>::infinity();
    constexpr std::array kIdentities{0.0, 1.0, kInfinity, -kInfinity};
    return fold_rows(operand.cast(DType::kF64), extents, info.on_floats, kIdentities[which]);
  }
  const std::array<int64_t, 4> identities{0, 1, highest_integer(dtype), lowest_integer(dtype)};
  return fold_rows(operand.cast(DType::kI64), extents, info.on_integers, identities[which]);
}

Tensor evaluate_scatter(const Tensor& data, const Tensor& indices, const Tensor& updates) {
  Tensor result(data.dtype(), data.extents());
  std::ranges::copy(data.bytes(), result.mutable_data());
  const int64_t rows = data.extents()[0];
  for (int64_t i = 0; i < indices.size(); ++i) {
    const int64_t row = indices.integer_at(i);
    if (row < -rows || row >= rows) fail("the model scatters to row {} of {}. Check the inputs.", row, rows);
    const int64_t width = data.byte_size() / rows;
    std::copy_n(updates.data() + i * width, width, result.mutable_data() + (row < 0 ? row + rows : row) * width);
  }
  return result;
}

Tensor compute(const Node& node, std::span<const Tensor> operands) {
  const Extents extents = evaluate(node.type.shape, {});
  if (node.is<MatMulOp>()) return evaluate_matmul(operands[0], operands[1], extents);
  if (const auto* reduce = node.as<ReduceOp>()) return evaluate_fold(reduce->reduction, operands[0], extents);
  if (const auto* scan = node.as<ScanOp>()) return evaluate_fold(scan->reduction, operands[0], extents);
  if (node.is<ScatterOp>()) return evaluate_scatter(operands[0], operands[1], operands[2]);
  return evaluate_node(node, operands);
}

template <class T>
Range range_of(std::span<const T> values) {
  Range range;
  for (const double value : values) {
    if (std::isfinite(value)) {
      range.lowest = std::min(range.lowest, value);
      range.highest = std::max(range.highest, value);
    } else {
      (value < 0 ? range.has_minus_inf : range.has_nan_or_inf) = true;
    }
  }
  return range;
}

Range range_of(const Tensor& tensor) {
  const auto size = static_cast<size_t>(tensor.size());
  if (tensor.dtype() == DType::kF32) return range_of(std::span(tensor.data<float>(), size));
  return tensor.dtype() == DType::kF64 ? range_of(std::span(tensor.data<double>(), size)) : Range();
}

}  // namespace

Reference::Reference(const Graph& graph, std::span<const Tensor> inputs)
    : graph_(graph), inputs_(inputs), values_(graph.nodes.size()), readers_left_(graph.nodes.size()) {
  for (const Node& node : graph.nodes) {
    for (const ValueId operand : node.operands) hold(operand);
  }
}

void Reference::release(ValueId value) {
  if (--readers_left_[value] == 0) values_[value] = {};
}

const Tensor& Reference::at(ValueId value) {
  BRAZE_ASSERT(readers_left_[value] > 0);
  compute_through(value);
  return values_[value];
}

const std::vector<Range>& Reference::ranges() {
  compute_through(graph_.size() - 1);
  return ranges_;
}

void Reference::compute_through(ValueId last) {
  for (auto value = static_cast<ValueId>(ranges_.size()); value <= last; ++value) {
    Node node = graph_[value];
    node.type.dtype = compute_type(node.type.dtype);
    std::vector<Tensor> operands;
    for (const ValueId operand : node.operands) operands.push_back(values_[operand]);
    const auto* input = node.as<InputOp>();
    Tensor result = widened(input != nullptr ? inputs_[input->position] : compute(node, operands));
    if (result.dtype() != node.type.dtype) result = result.cast(node.type.dtype);
    ranges_.push_back(range_of(result));
    if (readers_left_[value] > 0) values_[value] = std::move(result);
    for (const ValueId operand : node.operands) release(operand);
  }
}

}  // namespace braze
