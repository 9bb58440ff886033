// Arithmetic is in f32 whatever the precision, so this pass decides only what is stored in 16 bits: the operands of
// matmuls and attention, and the activations that flow between them. Masks, row statistics and whatever is computed
// from positions are never among those.
#include <algorithm>
#include <cmath>
#include <map>

#include "braze/passes/passes.h"
#include "braze/passes/rewrite.h"
#include "braze/support/text.h"

namespace braze {
namespace {

using enum Function;

// A constant this large is a mask, or at least nothing to add to an activation and then round to 16 bits.
constexpr double kMaskMagnitude = 1000;
// An embedding table this small saves too little to be worth rounding.
constexpr int64_t kMinTableElements = 1 << 16;

bool is_lowerable(DType dtype) { return is_float(dtype) && dtype != DType::kF64; }

bool is_mask_like(const Constant& constant) {
  const Tensor values = constant.load().cast(DType::kF32);
  return std::any_of(values.data<float>(), values.data<float>() + values.size(),
                     [](float value) { return std::abs(value) >= kMaskMagnitude; });
}

Tensor narrow_weight(const Constant& weight, DType dtype) {
  const Tensor wide = weight.load();
  Tensor narrow = wide.cast(dtype);
  constexpr uint16_t kF16Infinity = 0x7C00;
  for (int64_t i = 0; dtype == DType::kF16 && i < narrow.size(); ++i) {
    if ((narrow.data<uint16_t>()[i] & 0x7FFF) != kF16Infinity || std::isinf(wide.double_at(i))) continue;
    fail("the weight {} holds {:g}, which overflows f16. Use --precision bf16, or name its node with --keep-f32.",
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
      const Node& node = graph[value];
      facts_[value].named = std::ranges::any_of(node.origins, [&](int32_t source) { return named[source]; });
      facts_[value].stays_wide = facts_[value].named || exactness[value] != Exactness::kFree;
      const auto* reduce = node.as<ReduceOp>();
      // A softmax's input may hold a mask that comes from outside.
      if (reduce != nullptr && reduce->reduction == Reduction::kMax) facts_of(node.operands[0]).stays_wide = true;
      for (size_t i = 0; !facts_[value].named && i < node.matrix_operands(); ++i) {
        facts_of(node.operands[i]).feeds_matrix = true;
      }
    }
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
    bool named = false;  // by --keep-f32
    bool stays_wide = false;
    bool feeds_matrix = false;
    bool is_activation = false;  // computed, and stored in the target type
    bool holds_mask = false;
  };

  Facts& facts_of(ValueId value) { return facts_[base_of(graph_, value)]; }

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
      entry->second = builder.cast(base.value, dtype);
    }
    return builder.view(entry->second, builder.shape(value), base.index);
  }

  void lower(Builder& builder, Node& node, ValueId old_value) {
    Facts& facts = facts_[old_value];
    const std::vector<ValueId>& old_operands = graph_[old_value].operands;
    if (node.is<ViewOp>()) return;
    if (node.is<GatherOp>()) {
      const Constant* table = constant_behind(old_operands[0]);
      const bool narrows = table != nullptr && table->size() >= kMinTableElements && !facts.stays_wide;
      if (narrows) node.operands[0] = convert(builder, node.operands[0], target_);
      facts.is_activation = narrows || facts_of(old_operands[0]).is_activation;
      return;
    }
    if (node.matrix_operands() > 0) {
      for (size_t i = 0; i < node.matrix_operands(); ++i) {
        node.operands[i] = convert(builder, node.operands[i], facts.named ? DType::kF32 : target_);
      }
      if (auto* attention = std::get_if<AttentionOp>(&node.op)) {
        for (ScoreStep& step : attention->score) step.dtype = compute_type(step.dtype);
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
    bool follows_activation = false;
    for (const ValueId operand : old_operands) {
      const Constant* constant = constant_behind(operand);
      facts.holds_mask |= constant != nullptr ? is_mask_like(*constant) : facts_of(operand).holds_mask;
      follows_activation |= facts_of(operand).is_activation;
    }
    if (node.applies(kExp) || node.applies(kTanh) || node.applies(kSigmoid)) facts.holds_mask = false;
    const bool is_square = node.applies(kMul) && old_operands[0] == old_operands[1];
    const bool may_overflow = facts.holds_mask || is_square || node.applies(kExp) || node.applies(kPow) ||
                              node.is<ReduceOp>() || node.is<ScanOp>();
    facts.is_activation = !facts.stays_wide && !may_overflow && (follows_activation || facts.feeds_matrix);
    // Biases and gains go with the activations, so that a GEMM's epilogue can take them.
    for (size_t i = 0; facts.is_activation && follows_activation && i < old_operands.size(); ++i) {
      const Constant* constant = constant_behind(old_operands[i]);
      if (constant != nullptr && constant->size() > 1) node.operands[i] = convert(builder, node.operands[i], target_);
    }
  }

  const Graph& graph_;
  DType target_;
  std::vector<Facts> facts_;
  std::map<std::pair<ValueId, DType>, ValueId> converted_;
};

}  // namespace

Graph lower_precision(const Graph& graph, const PrecisionOptions& options) { return Lowering(graph, options).run(); }

}  // namespace braze
