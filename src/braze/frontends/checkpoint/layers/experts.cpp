#include "braze/frontends/checkpoint/layers/experts.h"

#include <cmath>

#include "braze/frontends/checkpoint/layers/expert_weights.h"
#include "braze/graph/composite.h"

namespace braze::checkpoint {
namespace {

using enum Function;

constexpr DType kIndex = DType::kI32;

ValueId position_along(Builder& b, const Shape& shape, int axis) {
  return b.iota(kIndex, shape, identity_index(shape)[axis]);
}

ValueId sum_of_rows(Builder& b, ValueId terms) {
  return b.reduce(Reduction::kSum, terms, std::array{b.rank(terms) - 1}, false);
}

// Tokens' choices, in the order of their experts and then of the tokens.
struct Sorted {
  ValueId slots = 0;    // [tokens * choices]: where each choice goes
  ValueId sources = 0;  // the inverse
  ValueId ends = 0;     // of each expert's
};

Sorted sort_by_expert(Builder& b, ValueId chosen, int64_t experts) {
  const Shape shape{experts, b.shape(chosen)[0]};
  const ValueId so_far =
      b.scan(Reduction::kSum, b.cast(b.apply(kEqual, {chosen, position_along(b, shape, 0)}), kIndex), 1);
  const ValueId counts = b.view(so_far, {experts}, {Dim::index(0, experts), shape[1] - 1});
  Sorted sorted{.ends = b.scan(Reduction::kSum, counts, 0)};
  const ValueId start = b.take(b.apply(kSub, {sorted.ends, counts}), chosen, 0);
  const ValueId rank = b.gather(so_far, {shape[1]}, {0, Dim::index(0, shape[1])}, {0}, {chosen});
  sorted.slots = b.apply(kAdd, {start, b.apply(kSub, {rank, b.scalar(kIndex, 1)})});
  const ValueId numbers = position_along(b, {shape[1]}, 0);
  sorted.sources = b.scatter(numbers, sorted.slots, numbers);
  return sorted;
}

}  // namespace

// An expert's rank is the number that beat it. A NaN ranks last, so that the choices stay valid and it reaches only
// its own token's weights.
Routing route(Layers& model, ValueId logits, int64_t choices, bool renormalizes) {
  Builder& b = model.builder();
  const Shape shape = b.shape(logits);
  const ValueId scores = b.apply(kSelect, {b.apply(kIsNan, {logits}), b.scalar(DType::kF32, -HUGE_VAL), logits});
  const Shape pairs{shape[0], shape[1], shape[1]};
  const Index at = identity_index(pairs);
  const ValueId own = b.view(scores, pairs, {at[0], at[1]});
  const ValueId other = b.view(scores, pairs, {at[0], at[2]});
  const ValueId is_earlier = b.apply(kLess, {position_along(b, pairs, 2), position_along(b, pairs, 1)});
  const ValueId loses = b.apply(kSelect, {is_earlier, b.apply(kLessEqual, {own, other}), b.apply(kLess, {own, other})});
  const ValueId ranks = b.reshape(sum_of_rows(b, b.cast(loses, kIndex)), {shape[0], 1, shape[1]});

  const Shape places{shape[0], choices, shape[1]};
  const ValueId is_there = b.apply(kEqual, {ranks, position_along(b, places, 1)});
  const ValueId experts =
      sum_of_rows(b, b.apply(kSelect, {is_there, position_along(b, places, 2), b.scalar(kIndex, 0)}));
  const auto chosen = [&](ValueId all) {
    return b.gather(all, b.shape(experts), {Dim::index(0, shape[0]), 0}, {1}, {experts});
  };
  return {experts, renormalizes ? softmax(b, chosen(logits), 1) : chosen(softmax(b, logits, 1))};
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
  const ValueId chosen = b.reshape(routing.experts, {tokens * experts.choices});
  const Sorted sorted = sort_by_expert(b, chosen, experts.count);
  const auto project = [&](const char* name, ValueId rows, const StackedLayer& layer) {
    model.enter(path / name, "Linear");
    const ValueId y =
        b.grouped_matmul(stored_as(b, rows, layer.matrix.dtype()), model.right_operand(layer.matrix), sorted.ends);
    const ValueId unpadded = model.columns(y, 0, layer.channels);
    return layer.bias ? model.add(unpadded, b.take(model.constant(layer.bias), b.take(chosen, sorted.sources, 0), 0))
                      : unpadded;
  };

  const ValueId own_tokens = b.apply(kDiv, {sorted.sources, b.scalar(kIndex, static_cast<double>(experts.choices))});
  const ValueId both = project("gate_up_proj", b.take(x, own_tokens, 0), gate_up);
  model.enter(path, "Experts");
  const ValueId hidden = experts.combine(b.slice(both, 1, 0, experts.width, 2), b.slice(both, 1, 1, experts.width, 2));
  const ValueId results = project("down_proj", hidden, down);

  model.enter(path, "Experts");
  const ValueId slots = b.reshape(sorted.slots, {tokens, experts.choices});
  std::optional<ValueId> total;
  for (int64_t choice = 0; choice < experts.choices; ++choice) {
    const ValueId rows = b.take(results, b.reshape(model.columns(slots, choice, 1), {tokens}), 0);
    const ValueId term = b.apply(kMul, {rows, model.columns(routing.weights, choice, 1)});
    total = total ? b.apply(kAdd, {*total, term}) : term;
  }
  return model.narrowed(*total);
}

}  // namespace braze::checkpoint
