#include "braze/frontends/onnx/ops/einsum.h"

#include <algorithm>
#include <map>

#include "braze/frontends/onnx/ops/common.h"
#include "braze/support/text.h"

namespace braze::onnx {
namespace {

// One character for each axis. The axes that an ellipsis stands for get the codes below 'A', counting down to 1.
using Labels = std::string;

constexpr std::string_view kEllipsis = "...";

bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }
bool contains(const Labels& labels, char label) { return labels.find(label) != Labels::npos; }

// Each label of `labels` that passes `test`, once.
template <class Test>
Labels select(const Labels& labels, const Test& test) {
  Labels selected;
  for (const char label : labels) {
    if (test(label) && !contains(selected, label)) selected += label;
  }
  return selected;
}

Labels ellipsis_labels(int64_t count) {
  if (count >= 'A') unsupported("an ellipsis of {} axes is not supported. Merge some of them.", count);
  Labels labels;
  for (; count > 0; --count) labels += static_cast<char>(count);
  return labels;
}

Labels parse_term(std::string term, const Labels& ellipsis) {
  const size_t dots = term.find(kEllipsis);
  if (dots != std::string::npos) term.erase(dots, kEllipsis.size());
  if (!std::ranges::all_of(term, is_letter)) fail("its equation has the malformed term {}", in_quotes(term));
  return dots == std::string::npos ? term : term.insert(dots, ellipsis);
}

struct Factor {
  ValueId value = 0;
  Labels labels;
};

struct Equation {
  std::vector<Factor> factors;
  Labels result;
};

Equation parse(const Builder& builder, std::string text, std::span<const ValueId> operands) {
  std::erase(text, ' ');
  const size_t arrow = text.find("->");
  const std::string left = text.substr(0, arrow);
  if (std::ranges::count(left, ',') + 1 != std::ssize(operands)) {
    fail("its equation {} doesn't have a term for each of its {} inputs", in_quotes(text), operands.size());
  }

  Equation equation;
  Labels all;
  size_t start = 0;
  for (const ValueId operand : operands) {
    const std::string term = left.substr(start, left.find(',', start) - start);
    start += term.size() + 1;
    const Labels labels =
        parse_term(term, ellipsis_labels(builder.rank(operand) - std::ranges::count_if(term, is_letter)));
    require_rank(builder, operand, static_cast<int>(labels.size()), "input for " + in_quotes(term));
    equation.factors.push_back({operand, labels});
    all += labels;
  }

  const Labels ellipsis = ellipsis_labels(std::ssize(select(all, std::not_fn(is_letter))));
  if (arrow == std::string::npos) {
    Labels lone = select(all, [&](char label) { return is_letter(label) && std::ranges::count(all, label) == 1; });
    std::ranges::sort(lone);
    equation.result = ellipsis + lone;
  } else {
    equation.result = parse_term(text.substr(arrow + 2), ellipsis);
  }
  if (select(equation.result, [&](char label) { return contains(all, label); }) != equation.result) {
    fail("its equation {} has an output label that is repeated, or that no input has", in_quotes(text));
  }
  return equation;
}

class Contraction {
 public:
  Contraction(Builder& builder, std::span<const Factor> factors) : builder_(builder) {
    for (const auto& [value, labels] : factors) {
      for (size_t axis = 0; axis < labels.size(); ++axis) {
        Dim& known = extents_.try_emplace(labels[axis], 1).first->second;
        known = builder_.broadcast_shapes({known}, {builder_.shape(value)[axis]}).front();
      }
    }
  }

  // With exactly the axes `kept`, in that order, and the others summed away.
  ValueId reduce_to(const Factor& factor, const Labels& kept) {
    const Labels order = kept + select(factor.labels, [&](char label) { return !contains(kept, label); });
    const Shape shape = shape_of(order);
    const Index position = identity_index(shape);
    Index map;  // a repeated label reads a diagonal
    for (const char label : factor.labels) map.push_back(position[order.find(label)]);
    const ValueId arranged = builder_.view(builder_.broadcast(factor.value, shape_of(factor.labels)), shape, map);
    const std::vector<int> summed = axes_from(static_cast<int>(kept.size()), static_cast<int>(order.size()));
    return summed.empty() ? arranged : builder_.reduce(Reduction::kSum, arranged, summed, false);
  }

  // Sums over each label that isn't `needed` later.
  Factor multiply(const Factor& left, const Factor& right, const Labels& needed) {
    const auto labels = [&](bool in_left, bool in_right, bool is_needed) {
      return select(left.labels + right.labels, [&](char label) {
        return contains(left.labels, label) == in_left && contains(right.labels, label) == in_right &&
               contains(needed, label) == is_needed;
      });
    };
    const Labels batch = labels(true, true, true);
    const Labels rows = labels(true, false, true);
    const Labels depth = labels(true, true, false);
    const Labels columns = labels(false, true, true);
    const Values operands{matrices(left, batch, rows, depth), matrices(right, batch, depth, columns)};
    const ValueId result =
        depth.empty() ? builder_.apply(Function::kMul, operands) : builder_.matmul(operands[0], operands[1]);
    return {builder_.reshape(result, shape_of(batch + rows + columns)), batch + rows + columns};
  }

 private:
  Shape shape_of(const Labels& labels) const {
    Shape shape;
    for (const char label : labels) shape.push_back(extents_.at(label));
    return shape;
  }

  ValueId matrices(const Factor& factor, const Labels& batch, const Labels& rows, const Labels& columns) {
    const Shape matrix{product(shape_of(rows)), product(shape_of(columns))};
    return builder_.reshape(reduce_to(factor, batch + rows + columns), joined(shape_of(batch), matrix));
  }

  Builder& builder_;
  std::map<char, Dim> extents_;
};

}  // namespace

ValueId einsum(Builder& builder, std::string_view equation, std::span<const ValueId> operands) {
  const auto [factors, result] = parse(builder, std::string(equation), operands);
  Contraction contraction(builder, factors);
  Factor so_far = factors.front();
  for (size_t i = 1; i < factors.size(); ++i) {
    Labels needed = result;
    for (const Factor& later : std::span(factors).subspan(i + 1)) needed += later.labels;
    so_far = contraction.multiply(so_far, factors[i], needed);
  }
  return contraction.reduce_to(so_far, result);
}

}  // namespace braze::onnx
