#include "braze/graph/evaluate.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <map>
#include <set>

namespace braze {
namespace {

Extents extents_of(const Node& node) { return evaluate(node.type.shape, {}); }

bool has_symbol(Dim dim) {
  bool found = false;
  for_each_variable(dim, [&](const Atom& atom) { found |= atom.kind == AtomKind::kSymbol; });
  return found;
}

// Calls `visitor` with each position, and its row-major offset.
template <class Visitor>
void for_each_position(const Extents& extents, const Visitor& visitor) {
  std::vector<int64_t> position(extents.size());
  for (int64_t offset = 0, count = element_count(extents); offset < count; ++offset) {
    visitor(position, offset);
    for (size_t axis = extents.size(); axis-- > 0;) {
      if (++position[axis] < extents[axis]) break;
      position[axis] = 0;
    }
  }
}

// In square tiles, so that a transpose uses all of each cache line.
template <class T>
void copy_matrix(const T* from, int64_t row_stride, int64_t column_stride, T* to, int64_t rows, int64_t columns) {
  constexpr int64_t kTile = 32;
  for (int64_t top = 0; top < rows; top += kTile) {
    for (int64_t left = 0; left < columns; left += kTile) {
      for (int64_t row = top; row < std::min(rows, top + kTile); ++row) {
        for (int64_t column = left; column < std::min(columns, left + kTile); ++column) {
          to[row * columns + column] = from[row * row_stride + column * column_stride];
        }
      }
    }
  }
}

Tensor evaluate_view(const Node& node, const Tensor& from) {
  const Dim source = linearize(node.as<ViewOp>()->map, to_shape(from.extents()));
  const Extents extents = extents_of(node);
  if (element_count(extents) == from.size() && source == linearize(identity_index(node.type.shape), node.type.shape)) {
    return from.reshaped(extents);
  }
  Tensor result(from.dtype(), extents);
  const std::optional<Affine> affine = as_affine(source, node.type.rank());
  visit_dtype(from.dtype(), [&]<class T>(T) {
    T* to = result.mutable_data<T>();
    if (!affine || extents.size() < 2) {
      for_each_position(extents, [&](const auto& at, int64_t i) { to[i] = from.data<T>()[source.evaluate({}, at)]; });
      return;
    }
    const size_t outer = extents.size() - 2;
    for_each_position({extents.begin(), extents.end() - 2}, [&](std::vector<int64_t> at, int64_t matrix) {
      at.resize(extents.size());
      copy_matrix(from.data<T>() + source.evaluate({}, at), affine->strides[outer].value(),
                  affine->strides[outer + 1].value(), to + matrix * extents[outer] * extents[outer + 1], extents[outer],
                  extents[outer + 1]);
    });
  });
  return result;
}

// A chunk at a time, so that a large weight is never held as doubles.
template <class Wide>
void apply_in_chunks(Wide (*function)(const Wide*), DType wide, std::span<const Tensor> operands, Tensor& result) {
  constexpr int64_t kChunk = 4096;
  for (int64_t start = 0; start < result.size(); start += kChunk) {
    const Extents chunk{std::min(kChunk, result.size() - start)};
    std::vector<Tensor> widened;
    for (const Tensor& operand : operands) {
      const std::byte* first = operand.data() + start * size_of(operand.dtype());
      widened.push_back(Tensor(operand.dtype(), chunk, first, nullptr).cast(wide));
    }
    Tensor values(wide, chunk);
    for (int64_t i = 0; i < chunk[0]; ++i) {
      std::array<Wide, 3> arguments{};
      for (size_t j = 0; j < widened.size(); ++j) arguments[j] = widened[j].template data<Wide>()[i];
      values.mutable_data<Wide>()[i] = function(arguments.data());
    }
    const Tensor narrowed = values.cast(result.dtype());
    std::ranges::copy(narrowed.bytes(), result.mutable_data() + start * size_of(result.dtype()));
  }
}

Tensor evaluate_elementwise(const Node& node, std::span<const Tensor> operands) {
  const FunctionInfo& info = info_of(node.as<ElementwiseOp>()->function);
  if (info.function == Function::kCast) return operands[0].cast(node.type.dtype);
  Tensor result(node.type.dtype, extents_of(node));
  if (is_float(operands.back().dtype())) {
    apply_in_chunks(info.on_floats, DType::kF64, operands, result);
  } else {
    apply_in_chunks(info.on_integers, DType::kI64, operands, result);
  }
  return result;
}

Tensor evaluate_concat(const Node& node, std::span<const Tensor> parts) {
  Tensor result(node.type.dtype, extents_of(node));
  if (result.size() == 0) return result;
  const int64_t rows = element_count(std::span(result.extents()).first(node.as<ConcatOp>()->axis));
  std::byte* column = result.mutable_data();
  for (const Tensor& given : parts) {
    const Tensor part = given.dtype() == result.dtype() ? given : given.cast(result.dtype());
    const int64_t width = part.byte_size() / rows;
    for (int64_t row = 0; row < rows; ++row) {
      std::copy_n(part.data() + row * width, width, column + row * (result.byte_size() / rows));
    }
    column += width;
  }
  return result;
}

Tensor evaluate_gather(const Node& node, std::span<const Tensor> operands) {
  const GatherOp& gather = *node.as<GatherOp>();
  const Tensor& data = operands[0];
  Tensor result(node.type.dtype, extents_of(node));
  const Dim fixed = linearize(gather.map, to_shape(data.extents()));
  const int64_t size = size_of(data.dtype());
  for_each_position(result.extents(), [&](const auto& at, int64_t offset) {
    int64_t source = fixed.evaluate({}, at);
    for (size_t i = 0; i < gather.axes.size(); ++i) {
      const int64_t extent = data.extents()[gather.axes[i]];
      const int64_t index = operands[i + 1].integer_at(offset);
      if (index < -extent || index >= extent) {
        fail("the model gathers the constant index {} from an axis of {} elements. Export it again.", index, extent);
      }
      source +=
          (index < 0 ? index + extent : index) * element_count(std::span(data.extents()).subspan(gather.axes[i] + 1));
    }
    std::copy_n(data.data() + source * size, size, result.mutable_data() + offset * size);
  });
  return result;
}

Tensor evaluate_iota(const Node& node) {
  Tensor values(DType::kI64, extents_of(node));
  for_each_position(values.extents(), [&](const auto& at, int64_t offset) {
    values.mutable_data<int64_t>()[offset] = node.as<IotaOp>()->value.evaluate({}, at);
  });
  return values.cast(node.type.dtype);
}

}  // namespace

bool can_evaluate(const Graph& graph, ValueId value) {
  const Node& node = graph[value];
  if (!static_extents(node.type.shape)) return false;
  if (const auto* iota = node.as<IotaOp>()) return !has_symbol(iota->value);
  if (const auto* view = node.as<ViewOp>()) return std::ranges::none_of(view->map, has_symbol);
  if (const auto* gather = node.as<GatherOp>()) return std::ranges::none_of(gather->map, has_symbol);
  // The table computes integers as int64, which would misorder the upper half of a u64.
  if (node.is<ElementwiseOp>()) return graph[node.operands.back()].type.dtype != DType::kU64;
  return node.is<ConstantOp>() || node.is<ConcatOp>();
}

Tensor evaluate_node(const Node& node, std::span<const Tensor> operands) {
  if (const auto* constant = node.as<ConstantOp>()) return constant->data->load();
  if (node.is<IotaOp>()) return evaluate_iota(node);
  if (node.is<ViewOp>()) return evaluate_view(node, operands[0]);
  if (node.is<ElementwiseOp>()) return evaluate_elementwise(node, operands);
  if (node.is<ConcatOp>()) return evaluate_concat(node, operands);
  BRAZE_ASSERT(node.is<GatherOp>());
  return evaluate_gather(node, operands);
}

std::optional<Tensor> evaluate_constant(const Graph& graph, ValueId value) {
  std::set<ValueId> needed{value};
  for (std::vector<ValueId> pending{value}; !pending.empty();) {
    const ValueId next = pending.back();
    pending.pop_back();
    if (!can_evaluate(graph, next)) return std::nullopt;
    for (const ValueId operand : graph[next].operands) {
      if (needed.insert(operand).second) pending.push_back(operand);
    }
  }
  std::map<ValueId, Tensor> results;
  for (const ValueId id : needed) {
    std::vector<Tensor> operands;
    for (const ValueId operand : graph[id].operands) operands.push_back(results.at(operand));
    results[id] = evaluate_node(graph[id], operands);
  }
  return results.at(value);
}

ConstantPtr defer_node(const Node& node, std::vector<ConstantPtr> operands) {
  if (const auto* constant = node.as<ConstantOp>()) return constant->data;
  const auto largest = std::ranges::max_element(operands, {}, &Constant::size);
  std::string name = largest == operands.end() ? "" : (*largest)->name();
  const auto produce = [node, recipes = std::move(operands)] {
    std::vector<Tensor> tensors;
    for (const ConstantPtr& recipe : recipes) tensors.push_back(recipe->load());
    return evaluate_node(node, tensors);
  };
  return Constant::deferred(node.type.dtype, extents_of(node), produce, std::move(name));
}

}  // namespace braze
