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

std::optional<Matcher::Softmax> Matcher::softmax(const Element& element, int column, Dim extent) {
  const auto quotient = binary(element, Function::kDiv);
  if (!quotient) return std::nullopt;
  auto [weight, total] = *quotient;
  const std::optional<WithNumber> least_total = with_number(total, Function::kMax);
  if (least_total) total = least_total->operand;
  if (reduced(total, Reduction::kSum, column, extent) != weight) return std::nullopt;

  const std::optional<Element> exponent = unary(weight, Function::kExp);
  const auto shifted = exponent ? binary(*exponent, Function::kSub) : std::nullopt;
  if (!shifted) return std::nullopt;
  auto [x, peak] = *shifted;
  if (least_total) {
    // The two floors must touch no row but one of -inf: any other has a finite peak, and a total of 1 or more.
    const std::optional<WithNumber> least_peak = with_number(peak, Function::kMax);
    if (!least_peak || least_peak->number != -highest_float(compute_type(node(x).type.dtype))) return std::nullopt;
    if (!(least_total->number > 0 && least_total->number <= 1)) return std::nullopt;
    peak = least_peak->operand;
  }
  if (reduced(peak, Reduction::kMax, column, extent) != x) return std::nullopt;
  return Softmax{x, least_total.has_value()};
}

}  // namespace braze
