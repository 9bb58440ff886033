#include "braze/frontends/checkpoint/layers/experts.h"

#include "braze/frontends/checkpoint/layers/expert_weights.h"
#include "braze/graph/composite.h"

namespace braze::checkpoint {
namespace {

using enum Function;

ValueId part_of(Builder& b, ValueId route, RouteOp::Part part) {
  const Node& node = b.graph()[route];
  const RouteOp op = *node.as<RouteOp>();
  const Dim tokens = b.shape(node.operands[0])[0];
  return b.slice(route, 0, op.start_of(part, tokens), tokens * op.choices);
}

ValueId rows_at(Builder& b, ValueId matrix, ValueId rows) { return b.take(matrix, rows, 0, NegativeIndex::kNever); }

// Of a few logits, the greatest first. With no reduction, it needs no launch of its own.
ValueId softmax_of_sorted(Layers& model, ValueId logits) {
  Builder& b = model.builder();
  const ValueId wide = b.cast(logits, DType::kF32);
  const ValueId powers = b.apply(kExp, {b.apply(kSub, {wide, model.columns(wide, 0, 1)})});
  ValueId total = model.columns(powers, 0, 1);
  for (int64_t i = 1; i < model.width_of(logits); ++i) total = b.apply(kAdd, {total, model.columns(powers, i, 1)});
  return stored_as(b, b.apply(kMul, {powers, b.apply(kDiv, {b.scalar(DType::kF32, 1), total})}), b.dtype(logits));
}

}  // namespace

// A NaN ranks last, so that the choices stay valid and it reaches only its own token's weights.
Routing route(Layers& model, ValueId logits, int64_t choices, bool renormalizes) {
  Builder& b = model.builder();
  const Dim tokens = b.shape(logits)[0];
  const RouteOp op{model.width_of(logits), choices};
  const ValueId sorted = b.append({op, {logits}, {DType::kI32, {op.start_of(RouteOp::kParts, tokens)}}});
  const ValueId experts = b.reshape(part_of(b, sorted, RouteOp::kChosen), {tokens, choices});
  const auto chosen = [&](ValueId all) {
    return b.gather(all, {tokens, choices}, {Dim::index(0, tokens), 0}, {1}, {experts}, NegativeIndex::kNever);
  };
  return {sorted, experts, renormalizes ? softmax_of_sorted(model, chosen(logits)) : chosen(softmax(b, logits, 1))};
}

Experts gated_experts(Layers& model, std::string_view count, std::string_view choices, std::string_view width,
                      Activation activation) {
  const int64_t experts = model.config().count(count);
  return {
      experts, model.config()[choices].integer(1, experts), model.config().width(width),
      [&model, activation](ValueId gate, ValueId up) { return model.multiply(model.activate(activation, gate), up); }};
}

ValueId mix_experts(Layers& model, const Path& path, ValueId x, const Routing& routing, const Experts& experts) {
  Builder& b = model.builder();
  const Dim tokens = b.shape(x)[0];
  const int64_t width = model.width_of(x);
  const auto [gate_up, down] = read_experts(model.weights(), path, experts, width);
  model.enter(path, "Experts");
  const auto part = [&](RouteOp::Part which) { return part_of(b, routing.sorted, which); };
  const ValueId ends = b.slice(routing.sorted, 0, 0, experts.count);
  const auto project = [&](const char* name, ValueId rows, const StackedLayer& layer) {
    model.enter(path / name, "Linear");
    const ValueId y =
        b.grouped_matmul(stored_as(b, rows, layer.matrix.dtype()), model.right_operand(layer.matrix), ends);
    const ValueId unpadded = model.columns(y, 0, layer.channels);
    return layer.bias ? model.add(unpadded, rows_at(b, model.constant(layer.bias), part(RouteOp::kSortedExperts)))
                      : unpadded;
  };

  const ValueId both = project("gate_up_proj", rows_at(b, x, part(RouteOp::kSortedTokens)), gate_up);
  model.enter(path, "Experts");
  const ValueId hidden = experts.combine(b.slice(both, 1, 0, experts.width, 2), b.slice(both, 1, 1, experts.width, 2));
  const ValueId results = project("down_proj", hidden, down);

  model.enter(path, "Experts");
  const ValueId slots = b.reshape(part(RouteOp::kSlots), {tokens, experts.choices});
  std::optional<ValueId> total;
  for (int64_t choice = 0; choice < experts.choices; ++choice) {
    const ValueId rows = rows_at(b, results, b.reshape(model.columns(slots, choice, 1), {tokens}));
    const ValueId term = b.apply(kMul, {rows, model.columns(routing.weights, choice, 1)});
    total = total ? b.apply(kAdd, {*total, term}) : term;
  }
  return model.narrowed(*total);
}

}  // namespace braze::checkpoint
