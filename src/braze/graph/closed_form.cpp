#include "braze/graph/closed_form.h"

#include <algorithm>
#include <map>

#include "braze/graph/evaluate.h"
#include "braze/shape/intricacy.h"

namespace braze {
namespace {

Dim is_positive(Dim x) { return min(max(x, 0), 1); }
Dim is_nonzero(Dim x) { return x.bounds().min >= 0 ? is_positive(x) : is_positive(max(x, -x)); }
Dim is_at_most(Dim a, Dim b) { return provably_le(a, b) ? 1 : provably_lt(b, a) ? 0 : is_positive(b - a + 1); }

std::optional<Dim> apply(Function function, DType result, std::span<const Dim> x) {
  switch (function) {
      // clang-format off
    case Function::kAdd: return x[0] + x[1];
    case Function::kSub: return x[0] - x[1];
    case Function::kMul: case Function::kAnd: return x[0] * x[1];
    case Function::kMin: return min(x[0], x[1]);
    case Function::kMax: case Function::kOr: return max(x[0], x[1]);
    case Function::kNeg: return -x[0];
    case Function::kAbs: return max(x[0], -x[0]);
    case Function::kLessEqual: return is_at_most(x[0], x[1]);
    case Function::kLess: return 1 - is_at_most(x[1], x[0]);
    case Function::kEqual: return is_at_most(x[0], x[1]) * is_at_most(x[1], x[0]);
    case Function::kXor: return is_nonzero(x[0] - x[1]);
    case Function::kNot: return 1 - x[0];
    case Function::kSelect: return x[0] * x[1] + (1 - x[0]) * x[2];
    case Function::kCast: return result == DType::kBool ? is_nonzero(x[0]) : x[0];
    // clang-format on
    case Function::kDiv:
    case Function::kRem: {
      if (x[1].bounds().min < 0 || x[1] == 0) return std::nullopt;
      const std::optional<Dim> exact = exact_div(x[0], x[1]);
      const Dim quotient = exact ? *exact : floor_div(max(x[0], 0), x[1]) - floor_div(max(-x[0], 0), x[1]);
      return function == Function::kDiv ? quotient : x[0] - quotient * x[1];
    }
    default:
      return std::nullopt;
  }
}

// A constant read at a varying position has a formula if it is a ramp, as exported position ids are.
std::optional<Dim> ramp_at(const Constant& constant, const Index& index) {
  constexpr int64_t kMaxRampElements = 1 << 20;
  if (constant.size() == 0 || constant.size() > kMaxRampElements) return std::nullopt;
  const Tensor tensor = constant.load();
  Dim formula = tensor.integer_at(0);
  int64_t block = 1;
  for (size_t axis = index.size(); axis-- > 0; block *= tensor.extents()[axis]) {
    if (tensor.extents()[axis] == 1) continue;
    const Dim step = Dim(tensor.integer_at(block)) - tensor.integer_at(0);
    for (int64_t i = block; i < block * tensor.extents()[axis]; ++i) {
      if (step + tensor.integer_at(i - block) != tensor.integer_at(i)) return std::nullopt;
    }
    formula = formula + step * index[axis];
  }
  return formula;
}

class Solver {
 public:
  explicit Solver(const Graph& graph) : graph_(graph) {}

  std::optional<Dim> at(const Element& element, int depth = 0) {
    constexpr int kMaxDepth = 400;
    const Node& node = graph_[element.value];
    if (is_float(node.type.dtype) || node.type.dtype == DType::kU64 || depth > kMaxDepth) return std::nullopt;
    if (is_intricate(element.index)) return std::nullopt;
    for (const auto& [index, answer] : answers_[element.value]) {
      if (index == element.index) return answer;
    }
    std::optional<Dim> answer = solve(element, depth + 1);
    if (answer && (!fits(*answer, node.type.dtype) || is_intricate(*answer))) answer.reset();
    answers_[element.value].emplace_back(element.index, answer);
    return answer;
  }

 private:
  // Whether the value can't have wrapped. The bounds of sizes are far above any real one, so what looks like a size or
  // an offset is taken to fit, as the model's author took it to. A hash of positions doesn't look like one.
  static bool fits(Dim value, DType dtype) {
    if (dtype == DType::kBool) return true;
    const Bounds bounds = value.bounds();
    const bool is_saturated = !value.is_constant() && (bounds.min == INT64_MIN || bounds.max == INT64_MAX);
    if (!is_saturated && bounds.min >= lowest_integer(dtype) && bounds.max <= highest_integer(dtype)) return true;
    if (value.is_constant() || (dtype != DType::kI64 && (dtype != DType::kI32 || value.has_index()))) return false;
    const int64_t most = int64_t{1} << (dtype == DType::kI64 ? 32 : 16);
    const auto is_small = [&](int64_t number) { return number >= -most && number <= most; };
    return is_small(value.offset()) && std::ranges::all_of(value.terms(), [&](const Term& term) {
             return is_small(term.coefficient) && std::ranges::count_if(term.atoms, &Atom::has_index) <= 1;
           });
  }

  std::optional<Dim> solve(const Element& element, int depth) {
    const Node& node = graph_[element.value];
    if (const auto* iota = node.as<IotaOp>()) return substitute_indices(iota->value, element.index);
    if (node.is<ViewOp>()) return at(through_views(graph_, element), depth);
    if (const auto* constant = node.as<ConstantOp>()) return of_constant(*constant->data, element.index);
    if (node.is<ElementwiseOp>()) return of_elementwise(element, depth);
    if (node.is<ConcatOp>()) {
      const std::optional<Element> part = concat_part(graph_, node, element.index);
      return part ? at(*part, depth) : std::nullopt;
    }
    if (node.is<GatherOp>()) return of_gather(element, depth);
    if (node.is<ReduceOp>()) return of_reduce(element, depth);
    return std::nullopt;
  }

  static std::optional<Dim> of_constant(const Constant& constant, const Index& index) {
    const Dim offset = linearize(index, to_shape(constant.extents()));
    if (!offset.is_constant()) return ramp_at(constant, index);
    if (offset.value() < 0 || offset.value() >= constant.size()) return std::nullopt;
    return constant.load().integer_at(offset.value());
  }

  std::optional<Dim> of_elementwise(const Element& element, int depth) {
    const Node& node = graph_[element.value];
    const Function function = node.as<ElementwiseOp>()->function;
    std::vector<Dim> operands;
    for (const ValueId operand : node.operands) {
      const std::optional<Dim> value = at({operand, element.index}, depth);
      if (!value) return of_constants_alone(element);
      operands.push_back(*value);
      if (function == Function::kSelect && operands.size() == 1 && value->is_constant()) {
        return at({node.operands[*value != 0 ? 1 : 2], element.index}, depth);
      }
    }
    const std::optional<std::vector<int64_t>> numbers = static_extents(operands);
    if (numbers && function != Function::kCast) return info_of(function).on_integers(numbers->data());
    return apply(function, node.type.dtype, operands);
  }

  // Shape arithmetic may pass through floats, as in int(hidden / heads).
  std::optional<Dim> of_constants_alone(const Element& element) const {
    const Node& node = graph_[element.value];
    const auto extents = static_extents(node.type.shape);
    if (!is_float(graph_[node.operands[0]].type.dtype) || !extents) return std::nullopt;
    if (element_count(*extents) > Constant::kSmallElements) return std::nullopt;
    const std::optional<Tensor> tensor = evaluate_constant(graph_, element.value);
    return tensor ? of_constant(*Constant::from_tensor(*tensor), element.index) : std::nullopt;
  }

  std::optional<Dim> of_gather(const Element& element, int depth) {
    const Node& node = graph_[element.value];
    const GatherOp& gather = *node.as<GatherOp>();
    Element data{node.operands[0], compose(gather.map, element.index)};
    for (size_t i = 0; i < gather.axes.size(); ++i) {
      const Dim extent = graph_[data.value].type.shape[gather.axes[i]];
      std::optional<Dim> position = at({node.operands[i + 1], element.index}, depth);
      const bool counts_from_end = gather.negative == NegativeIndex::kFromEnd;
      if (position && counts_from_end && provably_lt(*position, 0)) position = *position + extent;
      if (!position || !provably_le(0, *position) || !provably_lt(*position, extent)) return std::nullopt;
      data.index[gather.axes[i]] = *position;
    }
    return at(data, depth);
  }

  std::optional<Dim> of_reduce(const Element& element, int depth) {
    constexpr int64_t kMaxTerms = 32;
    const Node& node = graph_[element.value];
    const std::optional<int64_t> count = graph_[node.operands[0]].type.shape.back().constant();
    if (!count || *count > kMaxTerms) return std::nullopt;
    const Function combiner = combiner_of(node.as<ReduceOp>()->reduction);
    std::optional<Dim> total;
    if (combiner == Function::kAdd || combiner == Function::kMul) total = combiner == Function::kAdd ? 0 : 1;
    for (int64_t i = 0; i < *count; ++i) {
      Element term{node.operands[0], element.index};
      term.index.emplace_back(i);
      const std::optional<Dim> value = at(term, depth);
      if (!value) return std::nullopt;
      total = total ? apply(combiner, node.type.dtype, Index{*total, *value}) : value;
    }
    return total;
  }

  const Graph& graph_;
  std::map<ValueId, std::vector<std::pair<Index, std::optional<Dim>>>> answers_;
};

}  // namespace

std::optional<Dim> closed_form(const Graph& graph, const Element& element) {
  try {
    return Solver(graph).at(element);
  } catch (const InternalError&) {
    throw;
  } catch (const Error&) {
    return std::nullopt;  // the arithmetic overflows, so the value wraps and is no polynomial
  }
}

}  // namespace braze
