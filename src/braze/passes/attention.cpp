// matmul(softmax(f(matmul(q, k))), v) becomes one node, for any elementwise f.
#include <algorithm>
#include <map>

#include "braze/passes/matcher.h"
#include "braze/passes/passes.h"
#include "braze/passes/rewrite.h"
#include "braze/shape/intricacy.h"

namespace braze {
namespace {

using enum Function;

// One attempt, at the matmul `root`. Elements are in the indices of its left operand: batch..., query, key.
class AttentionMatch {
 public:
  AttentionMatch(Builder& builder, ValueId root)
      : builder_(builder),
        matcher_(builder.graph()),
        root_(builder.graph()[root]),
        scores_(builder.shape(root_.operands[0])),
        index_(identity_index(scores_)),
        key_axis_(static_cast<int>(scores_.size()) - 1) {}

  std::optional<ValueId> build() {
    Element weights = matcher_.past_casts(matcher_.see({root_.operands[0], index_}));
    const std::optional<Element> guarded = past_nan_guard(weights);
    if (guarded) weights = matcher_.past_casts(*guarded);
    const std::optional<Matcher::Softmax> softmax = matcher_.softmax(weights, key_axis_, scores_.back());
    if (!softmax || !find_product(softmax->operand, 0)) return std::nullopt;

    double scale = 1;
    const ValueId q = factor(0, scale);
    const ValueId k = factor(1, scale);
    const ValueId v = values(builder_.dtype(q));
    if (builder_.dtype(q) != builder_.dtype(v) || builder_.dtype(k) != builder_.dtype(v)) return std::nullopt;
    const DType arithmetic = compute_type(builder_.dtype(v));
    // Layers share the views of a mask or a scale, which would charge each with all the others.
    builder_.set_origins({});
    if (scale != 1) {
      const ValueId number = builder_.broadcast(builder_.scalar(arithmetic, scale), scores_);
      product_ = add_step({kMul, arithmetic, {product_, add_extra(number)}});
    }
    add_steps(softmax->operand);
    builder_.set_origins(root_.origins);

    const ZeroedRows zeroed = guarded ? ZeroedRows::kNan : softmax->is_masked ? ZeroedRows::kMasked : ZeroedRows::kNone;
    for (ScoreStep& step : steps_) {
      for (int& operand : step.operands) operand = operand < 0 ? static_cast<int>(extras_.size()) - operand : operand;
    }
    Node node{AttentionOp{steps_, zeroed}, {q, k, v}, root_.type, matcher_.origins()};
    node.operands.insert(node.operands.end(), extras_.begin(), extras_.end());
    return builder_.append(std::move(node));
  }

 private:
  // select(is_nan(p), 0, p)
  std::optional<Element> past_nan_guard(const Element& element) {
    const std::optional<Element> condition = matcher_.unary(element, kSelect);
    if (!condition || !matcher_.is_number(matcher_.operand(element, 1), 0)) return std::nullopt;
    const Element weights = matcher_.operand(element, 2);
    return matcher_.unary(*condition, kIsNan) == weights ? std::optional(weights) : std::nullopt;
  }

  bool is_query_key_product(const Element& element) const {
    const Index& at = element.index;
    const Node& node = matcher_.node(element);
    const auto is_batch = [&](const Dim& position) {
      return !position.uses_index(key_axis_) && !position.uses_index(key_axis_ - 1);
    };
    return node.is<MatMulOp>() && std::equal(at.end() - 2, at.end(), index_.end() - 2) &&
           std::equal(scores_.end() - 2, scores_.end(), node.type.shape.end() - 2) &&
           std::all_of(at.begin(), at.end() - 2, is_batch);
  }

  // Whether `element` comes from the product, through elementwise nodes. The first product found is the one.
  bool find_product(const Element& element, int depth) {
    constexpr int kMaxSteps = 12;
    if (std::ranges::count(path_, element) > 0) return true;
    bool found = path_.empty() && is_query_key_product(element);
    if (matcher_.node(element).is<ElementwiseOp>() && depth < kMaxSteps && !is_intricate(element.index)) {
      for (size_t i = 0; i < matcher_.node(element).operands.size(); ++i) {
        found |= find_product(operand_element(builder_.graph(), element, i), depth + 1);
      }
    }
    if (found) path_.push_back(element);
    return found;
  }

  // Q (side 0) or K (side 1) as [batch..., tokens, D], less any scale that the exporter applied to it.
  ValueId factor(size_t side, double& scale) {
    const Element& product = path_.front();
    const ValueId operand = matcher_.node(product).operands[side];
    Shape shape(scores_.begin(), scores_.end() - 2);
    shape.push_back(scores_[shape.size() + side]);
    shape.push_back(builder_.shape(matcher_.node(product).operands[0]).back());
    const Index own = identity_index(shape);
    Index at(product.index.begin(), product.index.end() - 2);
    at.push_back(own[own.size() - 2 + side]);
    at.push_back(own[own.size() - 1 - side]);
    Element element = matcher_.see({operand, at});
    while (const auto scaled = matcher_.with_number(element, kMul)) {
      if (builder_.dtype(scaled->operand.value) != builder_.dtype(operand)) break;
      element = scaled->operand;
      scale *= scaled->number;
    }
    return builder_.view(element.value, shape, element.index);
  }

  // V. An exporter may widen it to go with an f32 mask, and leave Q and K in 16 bits.
  ValueId values(DType dtype) {
    const ValueId given = root_.operands[1];
    if (!is_half(dtype) || builder_.dtype(given) != DType::kF32) return given;
    const Shape shape = builder_.shape(given);
    const std::optional<Element> narrow = matcher_.unary(matcher_.see({given, identity_index(shape)}), kCast);
    return narrow ? builder_.view(narrow->value, shape, narrow->index) : given;
  }

  // Until the extras are counted, step i is numbered -1 - i.
  int add_step(ScoreStep step) {
    steps_.push_back(std::move(step));
    return -static_cast<int>(steps_.size());
  }
  int add_extra(ValueId value) {
    extras_.push_back(value);
    return static_cast<int>(extras_.size());
  }

  int add_steps(const Element& element) {
    const auto position = std::ranges::find(path_, element) - path_.begin();
    if (position == std::ssize(path_)) return add_extra(builder_.view(element.value, scores_, element.index));
    matcher_.absorb(element.value);
    if (position == 0) return product_;
    if (const auto done = step_at_.find(position); done != step_at_.end()) return done->second;
    const Node& node = matcher_.node(element);
    ScoreStep step{node.as<ElementwiseOp>()->function, node.type.dtype};
    for (size_t i = 0; i < node.operands.size(); ++i) step.operands.push_back(add_steps(matcher_.operand(element, i)));
    return step_at_[position] = add_step(std::move(step));
  }

  Builder& builder_;
  Matcher matcher_;
  const Node& root_;
  const Shape& scores_;
  Index index_;
  int key_axis_;
  std::vector<Element> path_;  // the product first, then what is computed from it
  int product_ = 0;
  std::vector<ValueId> extras_;
  std::vector<ScoreStep> steps_;
  std::map<ptrdiff_t, int> step_at_;
};

}  // namespace

Graph recognize_attention(Graph graph) {
  return rewrite(std::move(graph), [](Builder& builder, ValueId value, ValueId) {
    if (!builder.graph()[value].is<MatMulOp>() || !is_float(builder.dtype(value))) return value;
    return AttentionMatch(builder, value).build().value_or(value);
  });
}

}  // namespace braze
