#include "braze/graph/evaluate.h"

#include "braze/graph/float_codes.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <map>
#include <set>
#include <utility>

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

// What one axis adds to a view's offset.
struct AxisOffsets {
  std::vector<int64_t> offsets;
  bool is_contiguous = false;
};

// Takes the terms in `axis` out of `source`, if they have no other index.
std::optional<AxisOffsets> split_off(Dim& source, const Shape& shape, int axis) {
  Index start = identity_index(shape);
  const Dim own = std::exchange(start[axis], 0);
  const Dim terms = source - substitute_indices(source, start);
  for (int other = 0; other < std::ssize(shape); ++other) {
    if (other != axis && terms.uses_index(other)) return std::nullopt;
  }
  source = source - terms;
  AxisOffsets result{.is_contiguous = terms == own};
  for (std::vector<int64_t> at(shape.size()); at[axis] < shape[axis].value(); ++at[axis]) {
    result.offsets.push_back(terms.evaluate({}, at));
  }
  return result;
}

// By rows, or else in square tiles, so that a transpose uses all of each cache line.
template <class T>
void copy_matrix(const T* from, const AxisOffsets& rows, const AxisOffsets& columns, T* to) {
  constexpr int64_t kTile = 32;
  const int64_t height = std::ssize(rows.offsets);
  const int64_t width = std::ssize(columns.offsets);
  const int64_t* column_offsets = columns.offsets.data();
  if (columns.is_contiguous) {
    for (int64_t row = 0; row < height; ++row) std::copy_n(from + rows.offsets[row], width, to + row * width);
    return;
  }
  for (int64_t top = 0; top < height; top += kTile) {
    for (int64_t left = 0; left < width; left += kTile) {
      for (int64_t row = top; row < std::min(height, top + kTile); ++row) {
        const T* start = from + rows.offsets[row];
        for (int64_t column = left; column < std::min(width, left + kTile); ++column) {
          to[row * width + column] = start[column_offsets[column]];
        }
      }
    }
  }
}

Tensor evaluate_view(const Node& node, const Tensor& from) {
  const Shape& shape = node.type.shape;
  const Dim source = linearize(node.as<ViewOp>()->map, to_shape(from.extents()));
  const Extents extents = extents_of(node);
  if (element_count(extents) == from.size() && source == linearize(identity_index(shape), shape)) {
    return from.reshaped(extents);
  }
  Tensor result(from.dtype(), extents);
  if (result.size() == 0) return result;
  const int rank = node.type.rank();
  Dim corner = source;
  const std::optional<AxisOffsets> columns = rank >= 2 ? split_off(corner, shape, rank - 1) : std::nullopt;
  const std::optional<AxisOffsets> rows = columns ? split_off(corner, shape, rank - 2) : std::nullopt;
  visit_dtype(from.dtype(), [&]<class T>(T) {
    T* to = result.mutable_data<T>();
    if (!rows || !columns) {
      for_each_position(extents, [&](const auto& at, int64_t i) { to[i] = from.data<T>()[source.evaluate({}, at)]; });
      return;
    }
    for_each_position({extents.begin(), extents.end() - 2}, [&](std::vector<int64_t> at, int64_t matrix) {
      at.resize(extents.size());
      copy_matrix(from.data<T>() + corner.evaluate({}, at), *rows, *columns,
                  to + matrix * extents[rank - 2] * extents[rank - 1]);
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
      if (index < (gather.negative == NegativeIndex::kFromEnd ? -extent : 0) || index >= extent) {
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

Tensor evaluate_dequantize(const Node& node, std::span<const Tensor> operands) {
  const WeightFormat& format = node.as<DequantizeOp>()->format;
  const Tensor scales = operands[1].cast(DType::kF64);
  const auto zero_at = [&](int64_t i) -> double {
    if (format.is_float) return 0;
    if (format.zeros == Zeros::kMiddle) return 1 << (format.bits - 1);
    if (format.zeros == Zeros::kWhole) return operands[2].data<uint8_t>()[i] & zero_mask(format.bits);
    return operands[2].double_at(i);
  };
  const auto value_of = [&](uint8_t code) -> double {
    return !format.is_float ? code : format.bits == 8 ? value_of_code<8>(code) : value_of_code<4>(code);
  };
  Tensor result(node.type.dtype, extents_of(node));
  const int64_t depth = result.extents()[1];
  const int64_t groups = scales.extents()[1];
  visit_dtype(result.dtype(), [&]<class T>(T) {
    for (int64_t i = 0; i < scales.size(); ++i) {
      const int64_t k = i % groups * format.group;
      const int64_t first = i / groups * depth + k;
      const double zero = zero_at(i);
      const double scale = scales.data<double>()[i];
      const uint8_t* codes = operands[0].data<uint8_t>() + first;
      std::transform(codes, codes + std::min(format.group, depth - k), result.mutable_data<T>() + first,
                     [&](uint8_t code) { return convert_element<T>((value_of(code) - zero) * scale); });
    }
  });
  return result;
}

// Takes step(node, its operands' results) for all that `value` depends on, if all that can be evaluated.
template <class Result>
std::optional<Result> from_sources(const Graph& graph, ValueId value, const auto& step) {
  std::set<ValueId> needed{value};
  for (std::vector<ValueId> pending{value}; !pending.empty();) {
    const ValueId next = pending.back();
    pending.pop_back();
    if (!can_evaluate(graph, next)) return std::nullopt;
    for (const ValueId operand : graph[next].operands) {
      if (needed.insert(operand).second) pending.push_back(operand);
    }
  }
  std::map<ValueId, Result> results;
  for (const ValueId id : needed) {
    std::vector<Result> operands;
    for (const ValueId operand : graph[id].operands) operands.push_back(results.at(operand));
    results[id] = step(graph[id], operands);
  }
  return results.at(value);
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
  if (const auto* weight = node.as<DequantizeOp>()) return !weight->is_packed;
  return node.is<ConstantOp>() || node.is<ConcatOp>();
}

bool is_static_constant(const Graph& graph, ValueId value) {
  return graph[base_of(graph, value)].is<ConstantOp>() && can_evaluate(graph, value);
}

Tensor evaluate_node(const Node& node, std::span<const Tensor> operands) {
  if (const auto* constant = node.as<ConstantOp>()) return constant->data->load();
  if (node.is<IotaOp>()) return evaluate_iota(node);
  if (node.is<ViewOp>()) return evaluate_view(node, operands[0]);
  if (node.is<ElementwiseOp>()) return evaluate_elementwise(node, operands);
  if (node.is<ConcatOp>()) return evaluate_concat(node, operands);
  if (node.is<DequantizeOp>()) return evaluate_dequantize(node, operands);
  BRAZE_ASSERT(node.is<GatherOp>());
  return evaluate_gather(node, operands);
}

std::optional<Tensor> evaluate_constant(const Graph& graph, ValueId value) {
  // A few bytes of a model can ask for a broadcast of any size.
  constexpr int64_t kMaxComputedElements = 1 << 22;
  const auto computed_elements = from_sources<int64_t>(graph, value, [](const Node& node, const auto& of_operands) {
    const int64_t own = node.is<ConstantOp>() ? 0 : element_count(extents_of(node));
    return of_operands.empty() ? own : std::max(own, std::ranges::max(of_operands));
  });
  if (!computed_elements || *computed_elements > kMaxComputedElements) return std::nullopt;
  return from_sources<Tensor>(graph, value, evaluate_node);
}

ConstantPtr defer_value(const Graph& graph, ValueId value) {
  const std::optional<ConstantPtr> recipe = from_sources<ConstantPtr>(graph, value, defer_node);
  BRAZE_ASSERT(recipe.has_value());
  return *recipe;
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
