#include "braze/passes/quantize.h"

#include <algorithm>
#include <utility>

#include "braze/graph/evaluate.h"
#include "braze/passes/embedding_tables.h"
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

// For each value that something other than a fit matmul or embedding needs as floats, what that is. Quantizing it
// would add a copy.
std::map<ValueId, std::string> other_readers(const Graph& graph, const std::map<ValueId, std::string>& reasons) {
  std::map<ValueId, std::string> readers;
  for (ValueId value = 0; value < graph.size(); ++value) {
    const Node& node = graph[value];
    const bool is_fit = reasons.contains(value) && reasons.at(value).empty();
    if (is_fit && node.is<GatherOp>()) continue;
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

FloatMatrix matrix_of(const ConstantPtr& table) {
  return {table, table->extents()[0], table->extents()[1], 0, table->extents()[1], 1};
}

// Of a matmul or an embedding.
ValueId weight_of(const Graph& graph, const Node& node) {
  return base_of(graph, node.operands[node.is<MatMulOp>() ? 1 : 0]);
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
    const bool is_table = takes_tables_ && embedding_table(graph, node);
    if (!is_table && (!node.is<MatMulOp>() || !is_float(node.type.dtype))) continue;
    std::string& reason = reasons[value];
    if (!is_table) reason = why_unfit(graph, node, mode_.bits, precision.value_or(node.type.dtype));
    if (reason.empty() && exactness[value] == Exactness::kRounded) reason = "decides an integer";
    for (const Exception& exception : exceptions_) {
      const auto matches = [&](int32_t source) { return exception.matches(graph.sources[source]); };
      if (reason.empty() && std::ranges::any_of(node.origins, matches)) reason = exception.reason;
    }
  }
  const std::map<ValueId, std::string> readers = other_readers(graph, reasons);
  for (auto& [value, reason] : reasons) {
    const auto reader = readers.find(weight_of(graph, graph[value]));
    if (reason.empty() && reader != readers.end()) reason = "shared with " + reader->second;
  }
  return reasons;
}

const QuantizedMatrix& Quantizer::nearest(const FloatMatrix& matrix, const QuantizeMode& mode, DType activations) {
  if (const auto known = results_.find({matrix, activations}); known != results_.end()) return known->second;
  return results_[{matrix, activations}] = quantize_matrix(matrix, mode, activations, threads_);
}

Calibration Quantizer::rounded_to_nearest(std::span<const QuantizableMatmul> matmuls) {
  Calibration result;
  for (const QuantizableMatmul& each : matmuls) {
    reporter_.progress("quantizing", std::ssize(result.weights), std::ssize(matmuls));
    result.weights[each.matmul] = nearest(each.matrix, each.is_table ? kInt8Mode : mode_, each.activations);
  }
  return result;
}

void Quantizer::add_to_report(const QuantizedMatrix& weight, const std::string& node) {
  if (std::ranges::count(reported_, weight.codes) > 0) return;
  reported_.push_back(weight.codes);
  const Extents& extents = weight.codes->extents();
  report_.quantized.push_back(
      {weight.codes->name(), node, extents[0], extents[1], to_string(weight.format), weight.error});
}

Graph Quantizer::run(const Graph& graph, std::optional<DType> precision) {
  std::map<ValueId, std::string> reasons = reasons_to_leave(graph, precision);
  const auto activations_of = [&](ValueId value) { return precision.value_or(graph[value].type.dtype); };
  std::map<ValueId, ValueId> embeddings;  // by table
  std::vector<QuantizableMatmul> matmuls;
  for (const auto& [value, reason] : reasons) {
    if (!reason.empty()) continue;
    const ValueId weight = weight_of(graph, graph[value]);
    if (graph[value].is<GatherOp>()) {
      embeddings[weight] = value;
      continue;
    }
    matmuls.push_back(
        {value, matrix_of(graph, graph[value].operands[1]), activations_of(value), embeddings.contains(weight)});
  }

  Calibration chosen = calibrator_ ? calibrator_(graph, matmuls) : rounded_to_nearest(matmuls);
  for (const QuantizableMatmul& each : matmuls) {
    const auto weight = chosen.weights.find(each.matmul);
    const auto tied = embeddings.extract(weight_of(graph, graph[each.matmul]));
    if (weight == chosen.weights.end()) {
      reasons[each.matmul] = "too sensitive";
      if (tied) reasons[tied.mapped()] = "too sensitive";
    } else if (tied) {
      chosen.weights[tied.mapped()] = weight->second;
    }
  }
  for (const auto& [table, value] : embeddings) {
    chosen.weights[value] = nearest(matrix_of(graph[table].as<ConstantOp>()->data), kInt8Mode, activations_of(value));
  }
  for (const auto& [value, reason] : reasons) {
    UnquantizedLayer layer{weight_name(graph, graph[value]), node_name(graph, graph[value]), reason};
    if (reason.empty()) {
      add_to_report(chosen.weights.at(value), layer.node);
    } else if (std::ranges::count(report_.left_alone, layer) == 0) {
      report_.left_alone.push_back(std::move(layer));
    }
  }

  return rebuild(graph, [&](Builder& builder, Node node, ValueId old_value) {
    for (size_t i = 0; i < node.operands.size(); ++i) {
      const auto vector = chosen.vectors.find({old_value, i});
      if (vector == chosen.vectors.end()) continue;
      const auto [old, index] = operand_element(graph, {old_value, identity_index(node.type.shape)}, i);
      const ConstantPtr data = Constant::from_tensor(vector->second, graph[old].as<ConstantOp>()->data->name());
      node.operands[i] = builder.view(builder.constant(data), node.type.shape, index);
    }
    if (const auto found = chosen.weights.find(old_value); found != chosen.weights.end()) {
      const QuantizedMatrix& weight = found->second;
      if (node.is<GatherOp>()) return dequantized_rows(builder, node, weight);
      std::vector<ValueId> operands{builder.constant(weight.codes), builder.constant(weight.scales)};
      if (weight.zeros) operands.push_back(builder.constant(weight.zeros));
      node.operands[1] =
          builder.move_axis(builder.dequantize(weight.format, builder.dtype(node.operands[0]), operands), 0, 1);
    }
    return append_canonical(builder, std::move(node));
  });
}

}  // namespace braze
