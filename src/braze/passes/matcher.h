// Pattern matching by following one element back through the graph. Views are seen through, so a pattern holds
// however an exporter has reshaped, transposed or broadcast on the way.
#pragma once

#include <array>
#include <optional>

#include "braze/graph/graph.h"

namespace braze {

class Matcher {
 public:
  explicit Matcher(const Graph& graph) : graph_(graph) {}

  const Node& node(const Element& element) const { return graph_[element.value]; }
  // The source nodes of all that has matched.
  const Origins& origins() const { return origins_; }
  void absorb(ValueId value) { origins_ = merge_origins(origins_, graph_[value].origins); }

  Element see(const Element& element);
  Element operand(const Element& of, size_t position) { return see({node(of).operands[position], of.index}); }
  bool is_number(const Element& element, double number) const { return uniform_value(graph_, element.value) == number; }

  std::optional<Element> unary(const Element& element, Function function);
  std::optional<std::array<Element, 2>> binary(const Element& element, Function function);

  // An operand and a constant, combined in either order.
  struct WithNumber {
    Element operand;
    double number;
  };
  std::optional<WithNumber> with_number(const Element& element, Function function);

  // Skips casts from float to float.
  Element past_casts(Element element);

  // If `element` is a reduction that doesn't vary with index `column`, which has `extent`: its term at that index.
  std::optional<Element> reduced(const Element& element, Reduction reduction, int column, Dim extent);

  struct Softmax {
    Element operand;
    bool is_masked;  // as masked_softmax is
  };
  // If `element` is a softmax along index `column`.
  std::optional<Softmax> softmax(const Element& element, int column, Dim extent);

 private:
  const Graph& graph_;
  Origins origins_;
};

}  // namespace braze
