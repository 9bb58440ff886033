// Norms and softmax over the last axis.
#include <array>
#include <cmath>

#include "braze/graph/composite.h"
#include "braze/passes/matcher.h"
#include "braze/passes/passes.h"
#include "braze/passes/rewrite.h"

namespace braze {
namespace {

using enum Function;

// One attempt, at an elementwise node.
class RowMatch {
 public:
  RowMatch(Builder& builder, ValueId value)
      : builder_(builder),
        matcher_(builder.graph()),
        shape_(builder.shape(value)),
        root_{value, identity_index(shape_)},
        axis_(static_cast<int>(shape_.size()) - 1) {}

  std::optional<ValueId> norm() {
    const std::optional<Scaled> scaled = scaled_by_inverse_root();
    const auto padded = scaled ? matcher_.with_number(scaled->radicand, kAdd) : std::nullopt;
    const std::optional<Element> square = padded ? averaged(padded->operand) : std::nullopt;
    const auto factors = square ? matcher_.binary(*square, kMul) : std::nullopt;
    if (!factors || (*factors)[0] != (*factors)[1]) return std::nullopt;
    if (!same_but_for_widening((*factors)[0], scaled->value)) return std::nullopt;
    const auto centred = matcher_.binary(scaled->value, kSub);
    if (centred && averaged((*centred)[1]) == (*centred)[0]) {
      return layer_norm(builder_, operand((*centred)[0]), axis_, padded->number).value;
    }
    return rms_norm(builder_, operand(scaled->value), axis_, padded->number).value;
  }

  // One reciprocal for each row, rather than a division for each element.
  std::optional<ValueId> softmax() {
    if (!matcher_.softmax(root_, axis_, shape_.back())) return std::nullopt;
    const Element total = matcher_.operand(root_, 1);
    const ValueId inverse = builder_.apply(kDiv, {scalar_for(builder_, total.value, 1), total.value});
    const ValueId weights = matcher_.node(root_).operands[0];
    const ValueId result = builder_.apply(kMul, {weights, builder_.view(inverse, shape_, total.index)});
    builder_.mark(result, Idiom::kSoftmax);
    return result;
  }

 private:
  // value / sqrt(radicand)
  struct Scaled {
    Element value;
    Element radicand;
  };

  std::optional<Scaled> scaled_by_inverse_root() {
    if (const auto quotient = matcher_.binary(root_, kDiv)) {
      const std::optional<Element> radicand = matcher_.unary((*quotient)[1], kSqrt);
      return radicand ? std::optional(Scaled{(*quotient)[0], *radicand}) : std::nullopt;
    }
    const auto product = matcher_.binary(root_, kMul);
    for (size_t side = 0; product && side < 2; ++side) {
      if (const auto radicand = matcher_.unary((*product)[side], kRsqrt))
        return Scaled{(*product)[1 - side], *radicand};
    }
    return std::nullopt;
  }

  // If `element` is a row's mean: its term.
  std::optional<Element> averaged(const Element& element) {
    constexpr double kRoundingOfF32 = 1e-6;
    const std::optional<int64_t> width = shape_.back().constant();
    const auto scaled = width ? matcher_.with_number(element, kMul) : std::nullopt;
    if (!scaled || std::abs(scaled->number * static_cast<double>(*width) - 1) > kRoundingOfF32) return std::nullopt;
    return matcher_.reduced(scaled->operand, Reduction::kSum, axis_, *width);
  }

  // T5 squares an f32 copy of x, but scales x itself.
  bool same_but_for_widening(const Element& squared, const Element& scaled) {
    const bool widens = builder_.dtype(squared.value) == compute_type(builder_.dtype(scaled.value));
    return squared == scaled || (widens && matcher_.unary(squared, kCast) == scaled);
  }

  // Also charges what is built next to all that has matched.
  ValueId operand(const Element& element) {
    builder_.set_origins(matcher_.origins());
    return builder_.view(element.value, shape_, element.index);
  }

  Builder& builder_;
  Matcher matcher_;
  const Shape& shape_;
  Element root_;
  int axis_;
};

constexpr std::array kPatterns{&RowMatch::norm, &RowMatch::softmax};

}  // namespace

Graph recognize_row_idioms(Graph graph) {
  return rewrite(std::move(graph), [](Builder& builder, ValueId value, ValueId) {
    const Node& node = builder.graph()[value];
    const bool is_norm = node.idiom == Idiom::kLayerNorm || node.idiom == Idiom::kRmsNorm;
    if (is_norm || !node.is<ElementwiseOp>() || !is_float(node.type.dtype) || node.type.shape.empty()) return value;
    for (const auto pattern : kPatterns) {
      RowMatch match(builder, value);
      if (const std::optional<ValueId> result = (match.*pattern)()) return stored_as(builder, *result, node.type.dtype);
    }
    return value;
  });
}

}  // namespace braze
