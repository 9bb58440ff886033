// Arithmetic is in f32 whatever the precision, so this pass decides only what is stored in 16 bits: the operands of
// matmuls and attention, and the activations that flow between them. Masks, row statistics and whatever is computed
// from positions are never among those.
#include <algorithm>
#include <cmath>
#include <map>

#include "braze/passes/encoded_weights.h"
#include "braze/passes/exactness.h"
#include "braze/passes/passes.h"
#include "braze/passes/rewrite.h"
#include "braze/support/text.h"

namespace braze {
namespace {

using enum Function;

// A constant this large is a mask, or at least nothing to add to an activation and then round to 16 bits.
constexpr double kMaskMagnitude = 1000;
// A bias or gain with nothing larger would be lost among f16's subnormals.
constexpr double kTinyMagnitude = 1e-3;
// An embedding table this small saves too little to be worth rounding.
constexpr int64_t kMinTableElements = 1 << 16;

bool is_lowerable(DType dtype) { return is_float(dtype) && dtype != DType::kF64; }

bool applies_any(const Node& node, std::initializer_list<Function> functions) {
  return std::ranges::any_of(functions, [&](Function function) { return node.applies(function); });
}

double largest_magnitude(const Constant& constant) {
  const Tensor values = constant.load();
  return visit_dtype(values.dtype(), [&]<class T>(T) {
    float largest = 0;
    for (const T value : std::span(values.data<T>(), static_cast<size_t>(values.size()))) {
      largest = std::max(largest, std::abs(convert_element<float>(value)));
    }
    return static_cast<double>(largest);
  });
}

Tensor narrow_weight(const Constant& weight, DType dtype) {
  const Tensor wide = weight.load();
  Tensor narrow = wide.cast(dtype);
  constexpr uint16_t kF16Infinity = 0x7C00;
  for (int64_t i = 0; dtype == DType::kF16 && i < narrow.size(); ++i) {
    if ((narrow.data<uint16_t>()[i] & 0x7FFF) != kF16Infinity || std::isinf(wide.double_at(i))) continue;
    fail("the weight {} holds {:g}, which overflows f16. Use --precision bf16, or give that name to --keep-f32.",
         in_quotes(weight.name()), wide.double_at(i));
  }
  return narrow;
}

class Lowering {
 public:
  Lowering(const Graph& graph, const PrecisionOptions& options)
      : graph_(graph), target_(options.dtype.value_or(DType::kF32)), facts_(graph.nodes.size()) {
    std::vector<bool> named;
    for (const SourceNode& source : graph.sources) named.push_back(options.stays_f32 && options.stays_f32(source));
    const std::vector<Exactness> exactness = exactness_of_floats(graph);
    for (ValueId value = 0; value < graph.size(); ++value) {
      Facts& facts = facts_[value];
      facts.keeps_f32 = std::ranges::any_of(graph[value].origins, [&](int32_t source) { return named[source]; });
      follow_sources(value, exactness[value]);
      facts.stays_wide = facts.keeps_f32 || exactness[value] != Exactness::kFree;
    }
    for (const GraphPort& port : graph.outputs) {
      facts_of(port.value).only_feeds_folds = false;
      // Its sums are f32 already, as logits are.
      const Node& result = graph[base_of(graph, port.value)];
      facts_of(port.value).stays_wide |= result.is<MatMulOp>() && result.type.dtype == DType::kF32;
    }
    for (ValueId value = graph.size(); value-- > 0;) follow_readers(value);
  }

  Graph run() {
    Graph result = rebuild(graph_, [&](Builder& builder, Node node, ValueId old_value) {
      if (is_lowerable(node.type.dtype) && !node.operands.empty()) lower(builder, node, old_value);
      return append_canonical(builder, std::move(node));
    });
    Builder builder(result);
    for (size_t i = 0; i < result.outputs.size(); ++i) {
      const Node& original = graph_[graph_.outputs[i].value];
      builder.set_origins(original.origins);
      result.outputs[i].value = builder.cast(result.outputs[i].value, original.type.dtype);
    }
    return result;
  }

 private:
  struct Facts {
    bool keeps_f32 = false;  // its operands too, if it is a matmul
    bool stays_wide = false;
    bool is_positional = false;  // made of nothing but integers and small constants, as RoPE's angles are
    bool feeds_matrix = false;
    bool only_feeds_folds = true;
    bool is_activation = false;  // computed, and stored in the target type
    double mask = 0;             // the largest constant that may have come through to it unchanged
  };

  Facts& facts_of(ValueId value) { return facts_[base_of(graph_, value)]; }

  // Found when first asked for, so that a matmul's weights are never read for it.
  double magnitude_of(const Constant& constant) {
    const auto [entry, is_new] = magnitudes_.try_emplace(&constant);
    if (is_new) entry->second = largest_magnitude(constant);
    return entry->second;
  }

  void follow_sources(ValueId value, Exactness exactness) {
    const Node& node = graph_[value];
    Facts& facts = facts_[value];
    if (node.is<DequantizeOp>()) return;
    const bool is_data = node.is<InputOp>() || (node.is<ConstantOp>() && !node.as<ConstantOp>()->data->is_small());
    facts.is_positional =
        !is_float(node.type.dtype) ||
        (!is_data && std::ranges::all_of(node.operands, [&](ValueId x) { return facts_[x].is_positional; }));
    // A clamp's limits don't come through, and nothing large comes through the functions that squash.
    const bool takes_constants = !node.multiplies_matrices() && !applies_any(node, {kMin, kMax});
    const bool squashes = applies_any(node, {kExp, kLog, kTanh, kSigmoid, kSin, kCos}) || node.is<AttentionOp>();
    if (!is_float(node.type.dtype) || node.is<ViewOp>() || squashes) return;
    for (const ValueId operand : node.operands) {
      const Constant* constant = takes_constants ? constant_behind(operand) : nullptr;
      facts.mask = std::max(facts.mask, constant != nullptr ? magnitude_of(*constant) : facts_of(operand).mask);
    }
    if (node.is<MatMulOp>()) {
      const bool overflows = facts.mask > highest_float(DType::kF16);
      facts.keeps_f32 |= facts.is_positional || overflows || exactness == Exactness::kRounded;
      if (!overflows) facts.mask = 0;
    }
  }

  void follow_readers(ValueId value) {
    const Node& node = graph_[value];
    Facts& facts = facts_[value];
    if (node.is<ViewOp>()) return;
    // A product is summed in f32, so storing it in 16 bits on the way would be the only thing to overflow.
    const bool is_term = node.applies(kMul) && facts.only_feeds_folds;
    facts.stays_wide |= is_term;
    for (size_t i = 0; i < node.operands.size(); ++i) {
      Facts& operand = facts_of(node.operands[i]);
      operand.only_feeds_folds &= node.is<ReduceOp>() || is_term;
      operand.feeds_matrix |= i < node.matrix_operands() && !facts.keeps_f32;
    }
    const auto* reduce = node.as<ReduceOp>();
    if (reduce != nullptr && reduce->reduction == Reduction::kMax) widen_scores(node.operands[0], 2);
  }

  // A softmax's input may hold a mask that comes from outside, put on a step or two before.
  void widen_scores(ValueId value, int steps) {
    const Node& node = graph_[base_of(graph_, value)];
    const bool may_mask = node.is<ConcatOp>() || applies_any(node, {kAdd, kSelect});
    if (steps == 2 || may_mask) facts_of(value).stays_wide = true;
    for (size_t i = 0; may_mask && steps > 0 && i < node.operands.size(); ++i)
      widen_scores(node.operands[i], steps - 1);
  }

  const Constant* constant_behind(ValueId old_value) const {
    const auto* op = graph_[base_of(graph_, old_value)].as<ConstantOp>();
    return op != nullptr && is_lowerable(op->data->dtype()) ? op->data.get() : nullptr;
  }

  // The base is converted and not the view, so that a weight is converted once and a view stays a view.
  ValueId convert(Builder& builder, ValueId value, DType dtype) {
    if (builder.dtype(value) == dtype) return value;
    const Element base = through_views(builder.graph(), {value, identity_index(builder.shape(value))});
    const auto [entry, is_new] = converted_.try_emplace({base.value, dtype});
    if (const auto* op = builder.graph()[base.value].as<ConstantOp>(); is_new && op != nullptr) {
      const auto produce = [weight = op->data, dtype] { return narrow_weight(*weight, dtype); };
      entry->second = builder.constant(Constant::deferred(dtype, op->data->extents(), produce, op->data->name()));
    } else if (is_new) {
      const bool is_encoded = builder.graph()[base.value].is<DequantizeOp>();
      entry->second = is_encoded ? weight_in_type(builder, base.value, dtype) : builder.cast(base.value, dtype);
    }
    return builder.view(entry->second, builder.shape(value), base.index);
  }

  void lower(Builder& builder, Node& node, ValueId old_value) {
    Facts& facts = facts_[old_value];
    const std::vector<ValueId>& old_operands = graph_[old_value].operands;
    if (node.is<ViewOp>() || node.is<DequantizeOp>()) return;
    if (node.is<GatherOp>()) {
      const Constant* table = constant_behind(old_operands[0]);
      const bool narrows =
          table != nullptr && table->size() >= kMinTableElements && !facts.stays_wide && facts.mask < kMaskMagnitude;
      if (narrows) node.operands[0] = convert(builder, node.operands[0], target_);
      facts.is_activation = narrows || facts_of(old_operands[0]).is_activation;
      return;
    }
    if (node.multiplies_matrices()) {
      for (size_t i = 0; i < node.matrix_operands(); ++i) {
        node.operands[i] = convert(builder, node.operands[i], facts.keeps_f32 ? DType::kF32 : target_);
      }
      if (auto* attention = std::get_if<AttentionOp>(&node.op)) {
        for (ScoreStep& step : attention->score) step.dtype = compute_type(step.dtype);
        attention->is_narrowed = attention->zeroed_rows != ZeroedRows::kNone &&
                                 builder.dtype(node.operands[0]) == DType::kF16 &&
                                 graph_[old_operands[0]].type.dtype != DType::kF16;
      }
      facts.is_activation = !facts.stays_wide;
    } else if (node.applies(kCast)) {
      facts.is_activation = !facts.stays_wide && (is_half(node.type.dtype) || facts.feeds_matrix);
    } else {
      lower_arithmetic(builder, node, old_value);
    }
    node.type.dtype = facts.is_activation ? target_ : DType::kF32;
  }

  void lower_arithmetic(Builder& builder, Node& node, ValueId old_value) {
    Facts& facts = facts_[old_value];
    const std::vector<ValueId>& old_operands = graph_[old_value].operands;
    const bool follows_activation =
        std::ranges::any_of(old_operands, [&](ValueId x) { return facts_of(x).is_activation; });
    const bool is_square = node.applies(kMul) && old_operands[0] == old_operands[1];
    const bool may_overflow = facts.mask >= kMaskMagnitude || is_square || applies_any(node, {kExp, kPow}) ||
                              node.is<ReduceOp>() || node.is<ScanOp>();
    const auto is_tiny = [&](ValueId operand) {
      const Constant* constant = constant_behind(operand);
      return constant != nullptr && magnitude_of(*constant) > 0 && magnitude_of(*constant) < kTinyMagnitude;
    };
    facts.is_activation = !facts.stays_wide && !may_overflow && (follows_activation || facts.feeds_matrix);
    if (!facts.is_activation || !follows_activation || !applies_any(node, {kAdd, kSub, kMul})) return;
    // Biases and gains go with the activations, so that a GEMM's epilogue can take them.
    for (size_t i = 0; i < old_operands.size(); ++i) {
      const Constant* constant = constant_behind(old_operands[i]);
      if (constant == nullptr || constant->size() == 1 || is_tiny(old_operands[i])) continue;
      node.operands[i] = convert(builder, node.operands[i], target_);
    }
  }

  const Graph& graph_;
  DType target_;
  std::vector<Facts> facts_;
  std::map<std::pair<ValueId, DType>, ValueId> converted_;
  std::map<const Constant*, double> magnitudes_;
};

}  // namespace

Graph lower_precision(const Graph& graph, const PrecisionOptions& options) { return Lowering(graph, options).run(); }

}  // namespace braze
