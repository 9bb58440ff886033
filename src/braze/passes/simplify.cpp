#include <algorithm>
#include <array>
#include <cmath>

#include "braze/graph/composite.h"
#include "braze/passes/exactness.h"
#include "braze/passes/passes.h"
#include "braze/passes/rewrite.h"

namespace braze {
namespace {

using enum Function;

// An elementwise node being simplified.
struct Subject {
  Builder& builder;
  const Node& node;

  ValueId operator[](size_t operand) const { return node.operands[operand]; }
  std::optional<double> number(size_t operand) const { return uniform_value(builder.graph(), node.operands[operand]); }
  bool is_float() const { return braze::is_float(node.type.dtype); }
  // The other operand of two, if one is `neutral`.
  std::optional<ValueId> without(double neutral) const {
    if (number(0) == neutral) return node.operands[1];
    return number(1) == neutral ? std::optional(node.operands[0]) : std::nullopt;
  }
};

using Replacement = std::optional<ValueId>;

Replacement drop_zero(const Subject& x) { return x.without(0); }
Replacement drop_one(const Subject& x) { return x.without(1); }
Replacement drop_right_zero(const Subject& x) { return x.number(1) == 0 ? Replacement(x[0]) : std::nullopt; }
Replacement drop_right_one(const Subject& x) { return x.number(1) == 1 ? Replacement(x[0]) : std::nullopt; }

Replacement choose_branch(const Subject& x) {
  const std::optional<double> condition = x.number(0);
  return condition ? Replacement(x[*condition != 0 ? 1 : 2]) : std::nullopt;
}

Replacement square(const Subject& x) {
  return x.number(1) == 2 ? Replacement(x.builder.apply(kMul, {x[0], x[0]})) : std::nullopt;
}

Replacement small_power(const Subject& x) {
  if (!x.is_float()) return std::nullopt;
  if (x.number(1) == 3) return x.builder.apply(kMul, {x.builder.apply(kMul, {x[0], x[0]}), x[0]});
  if (x.number(1) == 0.5) return x.builder.apply(kSqrt, {x[0]});
  return x.number(1) == -0.5 ? Replacement(x.builder.apply(kRsqrt, {x[0]})) : std::nullopt;
}

Replacement inverse_root(const Subject& x) {
  const Node& divisor = x.builder.graph()[x[1]];
  return x.number(0) == 1 && divisor.applies(kSqrt) ? Replacement(x.builder.apply(kRsqrt, divisor.operands))
                                                    : std::nullopt;
}

Replacement multiply_by_reciprocal(const Subject& x) {
  const std::optional<double> divisor = x.number(1);
  if (!x.is_float() || !divisor || !std::isnormal(static_cast<float>(1 / *divisor))) return std::nullopt;
  return x.builder.apply(kMul, {x[0], x.builder.scalar(compute_type(x.node.type.dtype), 1 / *divisor)});
}

Replacement one_plus_erf(const Subject& x) {
  const std::optional<ValueId> other = x.without(1);
  if (!other || !x.builder.graph()[*other].applies(kErf)) return std::nullopt;
  const Node& erf = x.builder.graph()[*other];
  x.builder.set_origins(merge_origins(x.node.origins, erf.origins));
  return x.builder.apply(kOnePlusErf, erf.operands);
}

struct Identity {
  Function function;
  Replacement (*apply)(const Subject&);
  bool changes_rounding;
};

constexpr auto kIdentities = std::to_array<Identity>({
    {kAdd, drop_zero, false},
    {kOr, drop_zero, false},
    {kMul, drop_one, false},
    {kAnd, drop_one, false},
    {kSub, drop_right_zero, false},
    {kDiv, drop_right_one, false},
    {kPow, drop_right_one, false},
    {kSelect, choose_branch, false},
    {kPow, square, false},
    {kPow, small_power, true},
    {kAdd, one_plus_erf, true},
    {kDiv, inverse_root, true},
    {kDiv, multiply_by_reciprocal, true},
});

bool varies_along(const Node& node, int axis) {
  if (const auto* iota = node.as<IotaOp>()) return iota->value.uses_index(axis);
  const auto* view = node.as<ViewOp>();
  return view == nullptr || std::ranges::any_of(view->map, [&](const Dim& entry) { return entry.uses_index(axis); });
}

// The same node, without the axes along which no operand varies.
ValueId before_broadcast(Builder& builder, ValueId value) {
  Node node = builder.graph()[value];
  for (int axis = 0; axis < node.type.rank(); ++axis) {
    const auto varies = [&](ValueId operand) { return varies_along(builder.graph()[operand], axis); };
    // Nothing varies along an axis of at most one element either, but where it has none there is nothing to read.
    if (std::ranges::none_of(node.operands, varies) && !provably_le(node.type.shape[axis], 1))
      node.type.shape[axis] = 1;
  }
  if (node.type == builder.type(value)) return value;
  for (ValueId& operand : node.operands)
    operand = builder.view(operand, node.type.shape, identity_index(node.type.shape));
  return builder.append(std::move(node));
}

// Libraries differ in the last bit of their functions, so those are computed in f64 and rounded.
ValueId correctly_rounded(Builder& builder, ValueId value) {
  const Node& node = builder.graph()[value];
  const Function function = node.as<ElementwiseOp>()->function;
  if (function == kMul) return stored_as(builder, builder.apply(kRoundedMul, node.operands), node.type.dtype);
  if (node.type.dtype != DType::kF32 || !(is_transcendental(function) || function == kRsqrt)) return value;
  std::vector<ValueId> operands;
  for (const ValueId operand : node.operands) operands.push_back(builder.cast(operand, DType::kF64));
  return builder.cast(builder.apply(function, operands), DType::kF32);
}

ValueId apply_identity(Builder& builder, ValueId value, Exactness exactness) {
  const Subject subject{builder, builder.graph()[value]};
  for (const Identity& identity : kIdentities) {
    if (!subject.node.applies(identity.function) || (identity.changes_rounding && exactness != Exactness::kFree))
      continue;
    if (const Replacement result = identity.apply(subject)) return stored_as(builder, *result, builder.dtype(value));
  }
  return exactness == Exactness::kRounded ? correctly_rounded(builder, value) : value;
}

}  // namespace

Graph simplify(Graph graph) {
  const std::vector<Exactness> exactness = exactness_of_floats(graph);
  return rewrite(std::move(graph), [&](Builder& builder, ValueId value, ValueId old_value) {
    if (!builder.graph()[value].is<ElementwiseOp>()) return value;
    const ValueId compact = apply_identity(builder, before_broadcast(builder, value), exactness[old_value]);
    return builder.broadcast(compact, builder.shape(value));
  });
}

}  // namespace braze
