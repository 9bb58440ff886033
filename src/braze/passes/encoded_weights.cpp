// A quantized weight's way through the passes: which stay encoded, in what type, and their packing.
#include "braze/passes/encoded_weights.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "braze/graph/evaluate.h"
#include "braze/passes/embedding_tables.h"
#include "braze/passes/packed_tensors.h"
#include "braze/passes/passes.h"
#include "braze/passes/rewrite.h"
#include "braze/support/small_float.h"
#include "braze/support/text.h"

namespace braze {
namespace {

bool keeps_scales(DType scales, DType weight) { return scales == weight || (is_half(scales) && !is_half(weight)); }

// The most that kernels multiply a value of a DequantizeOp's operand by: for a scale, a code less its zero.
int reach_of(const WeightFormat& format, size_t operand) {
  if (format.is_float) return static_cast<int>(format.bits == 8 ? SmallFloat<8>::kHighest : SmallFloat<4>::kHighest);
  return operand != 1 ? 1 : 1 << (format.zeros == Zeros::kMiddle ? format.bits - 1 : format.bits);
}

// Why `dtype` can't hold these scales or zeros. A tiny one may flush beside larger ones, as a float weight would.
std::optional<std::string> why_too_narrow(const Tensor& values, std::string_view name, DType dtype, double reach) {
  constexpr double kWorstRounding = 0x1p-8;  // bf16's
  const Tensor wide = values.cast(DType::kF32);
  const Tensor rounded = wide.cast(dtype).cast(DType::kF32);
  float largest = 0;
  float error = 0;
  for (int64_t i = 0; i < wide.size(); ++i) {
    largest = std::max(largest, std::abs(wide.data<float>()[i]));
    error = std::max(error, std::abs(wide.data<float>()[i] - rounded.data<float>()[i]));
  }
  const bool overflows = largest * reach > highest_float(dtype);
  if (!overflows && error <= largest * kWorstRounding) return std::nullopt;
  return fmt::format("the largest value in {} is {:g}, which is too {} for a quantized weight in {}", in_quotes(name),
                     largest, overflows ? "large" : "small", name_of(dtype));
}

Tensor narrow_groups(const Constant& values, DType dtype, double reach) {
  const Tensor wide = values.load();
  if (const std::optional<std::string> why = why_too_narrow(wide, values.name(), dtype, reach)) {
    fail("{}. Use --precision bf16, or give that name to --keep-f32.", *why);
  }
  return wide.cast(DType::kF32).cast(dtype);
}

Element past_casts(const Graph& graph, ValueId value) {
  Element element = through_views(graph, {value, identity_index(graph[value].type.shape)});
  while (graph[element.value].applies(Function::kCast) && is_float(graph[element.value].type.dtype)) {
    element = operand_element(graph, element, 0);
  }
  return element;
}

bool stems_from_weight(const Graph& graph, ValueId value) {
  while (graph[value].is<ViewOp>() || (graph[value].applies(Function::kCast) && is_float(graph[value].type.dtype))) {
    value = graph[value].operands[0];
  }
  return graph[value].is<DequantizeOp>();
}

// Whether no shape decides what is read on the way from the quantized weight to `value`.
bool reads_fixed_part(const Graph& graph, ValueId value) {
  while (!graph[value].is<DequantizeOp>() && can_evaluate(graph, value)) value = graph[value].operands[0];
  return graph[value].is<DequantizeOp>();
}

// Why `reader` needs floats for this operand, which stems from a quantized weight.
std::optional<std::string> why_expanded(const Graph& graph, const Node& reader, size_t operand) {
  if (!reader.is<MatMulOp>())
    return fmt::format("{} reads it, and not as a matmul's weight", graph.describe(reader.origins));
  if (operand == 0) return "it is a matmul's left operand";
  if (reader.type.rank() > 2) return "a batched matmul reads it";
  if (reader.type.dtype == DType::kF64) return "its matmul is in f64";
  const Shape& shape = graph[reader.operands[1]].type.shape;
  const auto [weight, index] = past_casts(graph, reader.operands[1]);
  if (!reads_fixed_part(graph, reader.operands[1]) || product(shape) == 0)
    return "its matmul reads no fixed part of it";
  if (shape[0] != graph[weight].type.shape[1] || index[1] != identity_index(shape)[0] || index[0].uses_index(0)) {
    return "its groups don't lie along the axis that its matmul sums over";
  }
  const WeightFormat& format = graph[weight].as<DequantizeOp>()->format;
  if (!packed_group(format.group, shape[0].value()))
    return fmt::format("its groups of {} are no multiple of 16", format.group);
  // The model itself asks for this type, so no flag could widen it.
  const DType dtype = graph[reader.operands[0]].type.dtype;
  const ConstantPtr scales = defer_value(graph, graph[weight].operands[1]);
  if (keeps_scales(scales->dtype(), dtype)) return std::nullopt;
  return why_too_narrow(scales->load(), scales->name(), dtype, reach_of(format, 1));
}

// A weight of the old graph in the new one, with plain constants for operands.
ValueId copy_weight(Builder& builder, const Graph& graph, ValueId weight) {
  Node node = graph[weight];
  for (ValueId& operand : node.operands) operand = builder.constant(defer_value(graph, operand));
  // One spelling for a whole channel, so that formats compare equal.
  int64_t& group = std::get<DequantizeOp>(node.op).format.group;
  group = std::min(group, node.type.shape[1].value());
  return builder.append(std::move(node));
}

}  // namespace

ValueId weight_in_type(Builder& builder, ValueId weight, DType dtype) {
  Node node = builder.graph()[weight];
  const bool converts = !keeps_scales(builder.dtype(node.operands[1]), dtype);
  if (!converts && node.type.dtype == dtype) return weight;
  const WeightFormat format = node.as<DequantizeOp>()->format;
  for (size_t i = 1; converts && i < node.operands.size() && is_float(builder.dtype(node.operands[i])); ++i) {
    const ConstantPtr wide = defer_value(builder.graph(), node.operands[i]);
    const auto produce = [wide, dtype, reach = reach_of(format, i)] { return narrow_groups(*wide, dtype, reach); };
    node.operands[i] = builder.constant(Constant::deferred(dtype, wide->extents(), produce, wide->name()));
  }
  node.type.dtype = dtype;
  return builder.append(std::move(node));
}

ValueId select_channels(Builder& builder, ValueId weight, Dim count, Dim channel) {
  Node node = builder.graph()[weight];
  for (ValueId& operand : node.operands) {
    const Dim width = builder.shape(operand)[1];
    operand = builder.view(operand, {count, width}, {channel, Dim::index(1, width)});
  }
  node.type.shape[0] = count;
  return builder.append(std::move(node));
}

Graph choose_encoded_weights(const Graph& graph, const ExpansionListener& on_expanded) {
  std::map<ValueId, std::string> reasons;
  std::map<std::pair<ValueId, DType>, ValueId> encoded;
  std::map<ValueId, ValueId> rights;  // by the old operand, so that layers that share one still do
  Graph result = rewrite(graph, [&](Builder& builder, ValueId value, ValueId old_value) {
    const Node& node = graph[old_value];
    // It is dead, and never loaded, unless a reader keeps it.
    if (node.is<DequantizeOp>()) return builder.constant(defer_value(graph, old_value));
    if (stems_from_weight(graph, old_value)) return value;
    for (size_t i = 0; i < node.operands.size(); ++i) {
      if (!stems_from_weight(graph, node.operands[i])) continue;
      const auto [weight, index] = past_casts(graph, node.operands[i]);
      if (const std::optional<std::string> why = why_expanded(graph, node, i)) {
        reasons.try_emplace(weight, *why);
        continue;
      }
      Node matmul = builder.graph()[value];
      const DType dtype = builder.dtype(matmul.operands[0]);
      const auto [entry, is_new] = encoded.try_emplace({weight, dtype});
      if (is_new) entry->second = weight_in_type(builder, copy_weight(builder, graph, weight), dtype);
      const auto [right, is_first_reader] = rights.try_emplace(node.operands[1]);
      if (is_first_reader) {
        const Dim columns = graph[node.operands[1]].type.shape[1];
        const Dim channel = substitute_indices(index[0], Index{0, Dim::index(0, columns)});
        right->second = builder.transpose(select_channels(builder, entry->second, columns, channel), std::array{1, 0});
      }
      matmul.operands[1] = right->second;
      return builder.append(std::move(matmul));
    }
    return value;
  });
  for (const GraphPort& port : graph.outputs) {
    if (stems_from_weight(graph, port.value))
      reasons.try_emplace(past_casts(graph, port.value).value, "it is an output");
  }
  for (const auto& [weight, why] : reasons) {
    if (on_expanded) on_expanded(defer_value(graph, graph[weight].operands[0])->name(), why);
  }
  return result;
}

Graph pack_weights(Graph graph) {
  std::map<ConstantPtr, ConstantPtr> packed_bytes;  // by the plain codes
  graph = rewrite(std::move(graph), [&](Builder& builder, ValueId value, ValueId) {
    if (!builder.graph()[value].is<DequantizeOp>()) return value;
    Node node = builder.graph()[weight_in_type(builder, value, builder.dtype(value))];
    auto& op = std::get<DequantizeOp>(node.op);
    const int64_t group = op.format.group;
    const int64_t depth = node.type.shape[1].value();
    for (size_t i = 0; i < node.operands.size(); ++i) {
      const ConstantPtr plain = defer_value(builder.graph(), node.operands[i]);
      const ConstantPtr packed = i == 0 ? pack_codes(plain, op.format.bits) : pack_groups(plain, group, depth);
      if (i == 0 && op.format.bits == 8) packed_bytes[plain] = packed;
      node.operands[i] = builder.constant(packed);
    }
    op.format.group = packed_group(group, depth).value_or(group);
    op.is_packed = true;
    return builder.append(std::move(node));
  });
  return rewrite(std::move(graph), [&](Builder& builder, ValueId value, ValueId) {
    const Node node = builder.graph()[value];
    const auto packed = packed_bytes.find(embedding_table(builder.graph(), node));
    return packed == packed_bytes.end() ? value : rows_of_packed_codes(builder, node, packed->second);
  });
}

}  // namespace braze
