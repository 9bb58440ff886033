// An exporter that knows the shapes folds a causal or sliding-window mask into a constant. Here it becomes a comparison
// of positions again, which takes no memory and lets kernels skip tiles.
#include <algorithm>
#include <map>

#include "braze/passes/passes.h"
#include "braze/passes/rewrite.h"

namespace braze {
namespace {

using enum Function;

// The value on each diagonal, from the bottom left on, if all of the constant's matrices have just those.
std::optional<std::vector<double>> diagonals_of(const Constant& constant) {
  const int64_t columns = constant.extents().back();
  const int64_t rows = *(constant.extents().end() - 2);
  const Tensor tensor = constant.load();
  std::vector<double> diagonals;
  for (int64_t row = rows - 1; row > 0; --row) diagonals.push_back(tensor.double_at(row * columns));
  for (int64_t column = 0; column < columns; ++column) diagonals.push_back(tensor.double_at(column));
  for (int64_t i = 0; i < tensor.size(); ++i) {
    if (tensor.double_at(i) != diagonals[rows - 1 - i / columns % rows + i % columns]) return std::nullopt;
  }
  return diagonals;
}

std::optional<ValueId> as_formula(Builder& builder, ValueId mask) {
  const auto* op = builder.graph()[mask].as<ConstantOp>();
  const auto [dtype, shape] = builder.type(mask);
  if (op == nullptr || op->data->is_small() || shape.size() < 2 || is_integer(dtype)) return std::nullopt;
  const Dim rows = *(shape.end() - 2);
  if (rows == 1 || shape.back() == 1) return std::nullopt;
  const std::optional<std::vector<double>> diagonals = diagonals_of(*op->data);
  if (!diagonals) return std::nullopt;
  const double outside = diagonals->front();
  const auto is_outside = [&](double value) { return value == outside; };
  const auto begin = std::ranges::find_if_not(*diagonals, is_outside);
  const auto end = std::find_if(begin, diagonals->end(), [&](double value) { return value != *begin; });
  if (begin == end || !std::all_of(end, diagonals->end(), is_outside)) return std::nullopt;

  const Index index = identity_index(shape);
  const ValueId diagonal = builder.iota(DType::kI64, shape, index.back() - *(index.end() - 2) + rows - 1);
  const auto number = [&](auto at) { return builder.iota(DType::kI64, shape, at - diagonals->begin()); };
  ValueId is_inside = builder.apply(kLessEqual, {number(begin), diagonal});
  if (end != diagonals->end())
    is_inside = builder.apply(kAnd, {is_inside, builder.apply(kLess, {diagonal, number(end)})});
  if (dtype == DType::kBool) return outside == 0 ? is_inside : builder.apply(kNot, {is_inside});
  return builder.apply(kSelect, {is_inside, builder.scalar(dtype, *begin), builder.scalar(dtype, outside)});
}

}  // namespace

Graph recognize_band_masks(Graph graph) {
  std::map<ValueId, std::optional<ValueId>> formulas;
  return rebuild(std::move(graph), [&](Builder& builder, Node node, ValueId) {
    const auto* attention = node.as<AttentionOp>();
    for (size_t i = attention != nullptr ? attention->first_extra() : SIZE_MAX; i < node.operands.size(); ++i) {
      const Shape scores = builder.shape(node.operands[i]);
      const Element read = through_views(builder.graph(), {node.operands[i], identity_index(scores)});
      const auto [formula, is_new] = formulas.try_emplace(read.value);
      builder.set_origins(builder.graph()[read.value].origins);
      if (is_new) formula->second = as_formula(builder, read.value);
      if (formula->second) node.operands[i] = builder.view(*formula->second, scores, read.index);
      builder.set_origins(node.origins);
    }
    return append_canonical(builder, std::move(node));
  });
}

}  // namespace braze
