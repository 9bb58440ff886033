#include "braze/passes/quantize.h"

#include <algorithm>

#include "braze/graph/evaluate.h"
#include "braze/passes/exactness.h"
#include "braze/passes/rewrite.h"
#include "braze/support/arithmetic.h"

namespace braze {
namespace {

// The padding that packing adds would outweigh the gain.
bool is_too_small(int64_t channels, int64_t depth, int bits, DType activations) {
  const int64_t packed_bits = round_up(channels, kStripChannels) * round_up(depth, kSlabDepth) * bits;
  return packed_bits >= channels * depth * size_of(activations) * 8;
}

// What is wrong with the matmul itself. Empty if nothing is.
std::string why_unfit(const Graph& graph, const Node& matmul, int bits, DType activations) {
  const ValueId right = matmul.operands[1];
  if (graph[base_of(graph, right)].is<DequantizeOp>()) return "already quantized";
  if (!is_static_constant(graph, right))
    return is_static_constant(graph, matmul.operands[0]) ? "a left operand" : "not constant";
  if (matmul.type.rank() > 2) return "batched";
  if (matmul.type.dtype == DType::kF64) return "f64";
  const Shape& shape = graph[right].type.shape;
  return is_too_small(shape[1].value(), shape[0].value(), bits, activations) ? "too small" : "";
}

// For each value that something other than a fit matmul needs as floats, what that is. Quantizing it would add a copy.
std::map<ValueId, std::string> other_readers(const Graph& graph, const std::map<ValueId, std::string>& reasons) {
  std::map<ValueId, std::string> readers;
  for (ValueId value = 0; value < graph.size(); ++value) {
    const Node& node = graph[value];
    const bool is_fit = reasons.contains(value) && reasons.at(value).empty();
    for (size_t i = 0; !node.is<ViewOp>() && i < (is_fit ? 1 : node.operands.size()); ++i) {
      const ValueId base = base_of(graph, node.operands[i]);
      if (graph[base].is<ConstantOp>()) readers.emplace(base, node.is<GatherOp>() ? "a gather" : "another operator");
    }
  }
  for (const GraphPort& port : graph.outputs) readers.emplace(base_of(graph, port.value), "an output");
  return readers;
}

// Of a matmul's right operand, [K, N].
FloatMatrix matrix_of(const Graph& graph, ValueId right) {
  const Shape& shape = graph[right].type.shape;
  const int64_t depth = shape[0].value();
  const int64_t channels = shape[1].value();
  const Element element = through_views(graph, {right, identity_index(shape)});
  const Node& stored = graph[element.value];
  const std::optional<Affine> place = as_affine(linearize(element.index, stored.type.shape), 2);
  if (!place) return {defer_value(graph, right), channels, depth, 0, 1, channels};
  return {stored.as<ConstantOp>()->data, channels, depth, place->base.value(), place->strides[1].value(),
          place->strides[0].value()};
}

std::string weight_name(const Graph& graph, const Node& matmul) {
  for (const ValueId operand : {matmul.operands[1], matmul.operands[0]}) {
    ValueId base = base_of(graph, operand);
    if (graph[base].is<DequantizeOp>()) base = base_of(graph, graph[base].operands[0]);
    if (const auto* constant = graph[base].as<ConstantOp>()) return constant->data->name();
  }
  return {};
}

std::string node_name(const Graph& graph, const Node& node) {
  return node.origins.empty() ? "" : graph.sources[node.origins.back()].name;
}

}  // namespace

void Quantizer::leave(std::function<bool(const SourceNode&)> matches, std::string reason) {
  exceptions_.push_back({std::move(matches), std::move(reason)});
}

std::map<ValueId, std::string> Quantizer::reasons_to_leave(const Graph& graph, std::optional<DType> precision) const {
  const std::vector<Exactness> exactness = exactness_of_floats(graph);
  std::map<ValueId, std::string> reasons;
  for (ValueId value = 0; value < graph.size(); ++value) {
    const Node& node = graph[value];
    if (!node.is<MatMulOp>() || !is_float(node.type.dtype)) continue;
    std::string& reason = reasons[value] = why_unfit(graph, node, mode_.bits, precision.value_or(node.type.dtype));
    if (reason.empty() && exactness[value] == Exactness::kRounded) reason = "decides an integer";
    for (const Exception& exception : exceptions_) {
      const auto matches = [&](int32_t source) { return exception.matches(graph.sources[source]); };
      if (reason.empty() && std::ranges::any_of(node.origins, matches)) reason = exception.reason;
    }
  }
  const std::map<ValueId, std::string> readers = other_readers(graph, reasons);
  for (auto& [matmul, reason] : reasons) {
    const auto reader = readers.find(base_of(graph, graph[matmul].operands[1]));
    if (reason.empty() && reader != readers.end()) reason = "shared with " + reader->second;
  }
  return reasons;
}

const QuantizedMatrix& Quantizer::quantized(const FloatMatrix& matrix, DType activations, const std::string& node) {
  if (const auto known = results_.find({matrix, activations}); known != results_.end()) return known->second;
  QuantizedMatrix result = quantize_matrix(matrix, mode_, activations, threads_);
  report_.quantized.push_back(
      {matrix.data->name(), node, matrix.channels, matrix.depth, to_string(result.format), result.error});
  return results_[{matrix, activations}] = std::move(result);
}

Graph Quantizer::run(const Graph& graph, std::optional<DType> precision) {
  const std::map<ValueId, std::string> reasons = reasons_to_leave(graph, precision);
  std::map<ValueId, const QuantizedMatrix*> weights;  // by matmul
  int64_t done = 0;
  for (const auto& [value, reason] : reasons) {
    reporter_.progress("quantizing", done++, std::ssize(reasons));
    const Node& matmul = graph[value];
    if (reason.empty()) {
      weights[value] = &quantized(matrix_of(graph, matmul.operands[1]), precision.value_or(matmul.type.dtype),
                                  node_name(graph, matmul));
      continue;
    }
    UnquantizedLayer layer{weight_name(graph, matmul), node_name(graph, matmul), reason};
    if (std::ranges::count(report_.left_alone, layer) == 0) report_.left_alone.push_back(std::move(layer));
  }

  return rebuild(graph, [&](Builder& builder, Node node, ValueId old_value) {
    if (const auto found = weights.find(old_value); found != weights.end()) {
      const QuantizedMatrix& weight = *found->second;
      std::vector<ValueId> operands{builder.constant(weight.codes), builder.constant(weight.scales)};
      if (weight.zeros) operands.push_back(builder.constant(weight.zeros));
      node.operands[1] = builder.move_axis(builder.dequantize(weight.format, node.type.dtype, operands), 0, 1);
    }
    return append_canonical(builder, std::move(node));
  });
}

}  // namespace braze
