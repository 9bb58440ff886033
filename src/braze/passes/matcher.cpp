#include "braze/passes/matcher.h"

#include <algorithm>

namespace braze {

Element Matcher::see(const Element& element) {
  Element base = through_views(graph_, element);
  if (base.value != element.value) absorb(element.value);
  return base;
}

std::optional<Element> Matcher::unary(const Element& element, Function function) {
  if (!node(element).applies(function)) return std::nullopt;
  absorb(element.value);
  return operand(element, 0);
}

std::optional<std::array<Element, 2>> Matcher::binary(const Element& element, Function function) {
  const std::optional<Element> first = unary(element, function);
  return first ? std::optional(std::array{*first, operand(element, 1)}) : std::nullopt;
}

std::optional<Matcher::WithNumber> Matcher::with_number(const Element& element, Function function) {
  if (!node(element).applies(function)) return std::nullopt;
  for (const size_t side : {1, 0}) {
    if (const std::optional<double> number = uniform_value(graph_, node(element).operands[side])) {
      absorb(element.value);
      return WithNumber{operand(element, 1 - side), *number};
    }
  }
  return std::nullopt;
}

Element Matcher::past_casts(Element element) {
  while (node(element).applies(Function::kCast) && is_float(node(element).type.dtype) &&
         is_float(graph_[node(element).operands[0]].type.dtype)) {
    absorb(element.value);
    element = operand(element, 0);
  }
  return element;
}

std::optional<Element> Matcher::reduced(const Element& element, Reduction reduction, int column, Dim extent) {
  const auto* op = node(element).as<ReduceOp>();
  if (op == nullptr || op->reduction != reduction) return std::nullopt;
  Element term{node(element).operands[0], element.index};
  const auto varies = [&](const Dim& position) { return position.uses_index(column); };
  if (graph_[term.value].type.shape.back() != extent || std::ranges::any_of(term.index, varies)) return std::nullopt;
  absorb(element.value);
  term.index.push_back(Dim::index(column, extent));
  return see(term);
}

std::optional<Element> Matcher::softmax_operand(const Element& element, int column, Dim extent) {
  const auto quotient = binary(element, Function::kDiv);
  if (!quotient || reduced((*quotient)[1], Reduction::kSum, column, extent) != (*quotient)[0]) return std::nullopt;
  const std::optional<Element> exponent = unary((*quotient)[0], Function::kExp);
  const auto shifted = exponent ? binary(*exponent, Function::kSub) : std::nullopt;
  if (!shifted || reduced((*shifted)[1], Reduction::kMax, column, extent) != (*shifted)[0]) return std::nullopt;
  return (*shifted)[0];
}

}  // namespace braze
