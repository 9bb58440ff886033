// Work that needs no input data, done at compile time.
#include <algorithm>

#include "braze/graph/closed_form.h"
#include "braze/graph/evaluate.h"
#include "braze/passes/passes.h"
#include "braze/passes/rewrite.h"

namespace braze {
namespace {

// A comparison of positions has a formula too, but it is slower than the comparison and hides causality.
bool keeps_formula_simple(const Graph& graph, const Node& node) {
  const auto is_number = [&](ValueId operand) { return graph[operand].type.dtype != DType::kBool; };
  return node.type.dtype != DType::kBool && std::ranges::all_of(node.operands, is_number);
}

struct Recipe {
  ConstantPtr constant;
  int64_t source_elements = 0;  // of the constants that it starts from
  int64_t steps = 0;
};

}  // namespace

Graph fold_indices(Graph graph) {
  return rewrite(std::move(graph), [](Builder& builder, ValueId value, ValueId) {
    const Graph& current = builder.graph();
    const Node& node = current[value];
    // Operands are folded by now, so one that is computed has no formula.
    const auto may_have_formula = [&](ValueId operand) {
      const Node& base = current[base_of(current, operand)];
      return base.is<IotaOp>() || base.is<ConstantOp>() || base.is<ConcatOp>();
    };
    if (node.operands.empty() || !std::ranges::all_of(node.operands, may_have_formula)) return value;
    const std::optional<Dim> formula = closed_form(current, {value, identity_index(node.type.shape)});
    if (!formula || (formula->has_index() && !keeps_formula_simple(current, node))) return value;
    return builder.iota(node.type.dtype, node.type.shape, *formula);
  });
}

Graph fold_constants(Graph graph) {
  // Loading a recipe runs all its steps, so a long one is run now and its result held.
  constexpr int64_t kMaxSteps = 64;
  constexpr int64_t kMaxPassingElements = int64_t{1} << 28;  // of a value that is computed only on the way to another
  std::vector<Recipe> recipes;                               // by new value
  return rewrite(std::move(graph), [&](Builder& builder, ValueId value, ValueId) {
    const Node& node = builder.graph()[value];
    recipes.resize(builder.graph().size());
    if (node.is<DequantizeOp>() || !can_evaluate(builder.graph(), value)) return value;
    Recipe recipe{.steps = 1};
    std::vector<ConstantPtr> operands;
    for (const ValueId operand : node.operands) {
      if (!recipes[operand].constant) return value;
      operands.push_back(recipes[operand].constant);
      recipe.source_elements += recipes[operand].source_elements;
      recipe.steps += recipes[operand].steps;
    }
    recipe.constant = defer_node(node, std::move(operands));
    const int64_t size = recipe.constant->size();
    // Views and iotas cost nothing where they are read, so only what uses them is folded.
    const bool is_free = node.is<ConstantOp>() || node.is<IotaOp>() || (node.is<ViewOp>() && size != 1);
    const bool folds = !is_free && size <= std::max(Constant::kSmallElements, 2 * recipe.source_elements);
    // One that is too large keeps its recipe, since its user may have sources large enough.
    if (!is_free && !folds && (recipe.steps > kMaxSteps || size > kMaxPassingElements)) return value;
    if (folds || node.is<ConstantOp>()) recipe.source_elements = size;
    if (recipe.constant->is_small()) recipe.steps = 0;
    if (folds && recipe.steps > kMaxSteps) {
      recipe = {Constant::from_tensor(recipe.constant->load(), recipe.constant->name()), size, 0};
    }
    const ValueId result = folds ? builder.constant(recipe.constant) : value;
    recipes.resize(builder.graph().size());
    recipes[result] = std::move(recipe);
    return result;
  });
}

}  // namespace braze
