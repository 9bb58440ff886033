// The form that matmuls' weights are stored in.
#include <algorithm>
#include <array>
#include <map>
#include <tuple>

#include "braze/graph/evaluate.h"
#include "braze/passes/encoded_weights.h"
#include "braze/passes/gates.h"
#include "braze/passes/passes.h"
#include "braze/passes/rewrite.h"
#include "braze/support/target.h"

namespace braze {
namespace {

bool multiplies_by_weight(const Graph& graph, const Node& node) {
  return node.is<MatMulOp>() && node.type.rank() == 2 &&
         (is_static_constant(graph, node.operands[1]) || graph[base_of(graph, node.operands[1])].is<DequantizeOp>());
}

bool is_linear_layer(const Graph& graph, const Node& node) {
  return multiplies_by_weight(graph, node) && !node.is_grouped();
}

// Products can merge if this is equal: the left operand, and all about the weight but its channels.
auto family_of(const Graph& graph, const Node& matmul) {
  const Node& weight = graph[base_of(graph, matmul.operands[1])];
  const auto* encoded = weight.as<DequantizeOp>();
  const WeightFormat format = encoded != nullptr ? encoded->format : WeightFormat{.bits = 0};
  const DType scales = encoded != nullptr ? graph[weight.operands[1]].type.dtype : matmul.type.dtype;
  return std::tuple(matmul.operands[0], matmul.type.dtype, format.bits, format.group, format.zeros, format.is_float,
                    scales);
}

ValueId transposed(Builder& builder, ValueId matrix) { return builder.transpose(matrix, std::array{1, 0}); }

// A product with a weight, and the bias that is added to it, if that is all that is done with it.
struct Sibling {
  ValueId matmul = 0;
  ValueId result = 0;           // the sum with the bias, or else the matmul
  std::optional<Element> bias;  // in terms of index 0, the column
};

// For each value, the node that reads it, if there is just one and it is no output.
std::vector<std::optional<ValueId>> only_users(const Graph& graph) {
  std::vector<std::optional<ValueId>> only;
  for (const auto& users : users_of(graph)) only.push_back(users.size() == 1 ? std::optional(users[0]) : std::nullopt);
  for (const GraphPort& port : graph.outputs) only[port.value].reset();
  return only;
}

Sibling with_bias(const Graph& graph, std::span<const std::optional<ValueId>> only_user, ValueId matmul) {
  const TensorType& type = graph[matmul].type;
  ValueId product = matmul;
  std::optional<ValueId> sum = only_user[matmul];
  if (sum && graph[*sum].is<ViewOp>() && is_reshape(graph, *sum)) sum = only_user[product = *sum];
  if (!sum || !graph[*sum].applies(Function::kAdd)) return {matmul, matmul};
  const Node& add = graph[*sum];
  const ValueId addend = add.operands[add.operands[0] == product ? 1 : 0];
  if (add.type.dtype != type.dtype || graph[addend].type.dtype != type.dtype) return {matmul, matmul};
  const Dim offset = Dim::index(1, type.shape[0]) * type.shape[1] + Dim::index(0, type.shape[1]);
  const Element bias = through_views(graph, {addend, delinearize(offset, add.type.shape)});
  const auto varies_by_row = [](const Dim& position) { return position.uses_index(1); };
  if (!graph[bias.value].is<ConstantOp>() || std::ranges::any_of(bias.index, varies_by_row)) return {matmul, matmul};
  return {matmul, *sum, bias};
}

// A constant of the old graph, in the new one. A later sibling's weight may not have been copied yet.
ValueId copy_constant(Builder& builder, const Graph& graph, const Element& element, const Shape& shape) {
  return builder.view(builder.constant(graph[element.value].as<ConstantOp>()->data), shape, element.index);
}

// The channels of all the siblings' weights, [N, K].
ValueId stacked_weights(Builder& builder, const Graph& graph, const std::vector<Sibling>& siblings) {
  const auto copy = [&](ValueId value) {
    const Shape& shape = graph[value].type.shape;
    return copy_constant(builder, graph, through_views(graph, {value, identity_index(shape)}), shape);
  };
  const auto stack = [&](const auto& part_of) {
    std::vector<ValueId> parts;
    for (const Sibling& sibling : siblings) parts.push_back(part_of(graph[sibling.matmul].operands[1]));
    return builder.concat(parts, 0);
  };
  const Node& first = graph[base_of(graph, graph[siblings[0].matmul].operands[1])];
  if (!first.is<DequantizeOp>()) return stack([&](ValueId right) { return transposed(builder, copy(right)); });
  std::vector<ValueId> operands;
  for (size_t i = 0; i < first.operands.size(); ++i) {
    operands.push_back(stack([&](ValueId right) { return copy(graph[base_of(graph, right)].operands[i]); }));
  }
  return builder.dequantize(first.as<DequantizeOp>()->format, first.type.dtype, std::move(operands));
}

ValueId merged_product(Builder& builder, const Graph& graph, ValueId left, const std::vector<Sibling>& siblings) {
  std::vector<ValueId> biases;
  Origins origins;
  for (const Sibling& sibling : siblings) {
    origins = merge_origins(origins, merge_origins(graph[sibling.matmul].origins, graph[sibling.result].origins));
    const auto& [dtype, shape] = graph[sibling.matmul].type;
    biases.push_back(sibling.bias ? copy_constant(builder, graph, *sibling.bias, {shape[1]})
                                  : builder.broadcast(builder.scalar(dtype, 0), {shape[1]}));
  }
  const ValueId right = transposed(builder, stacked_weights(builder, graph, siblings));
  const TensorType type{graph[siblings[0].matmul].type.dtype, {builder.shape(left)[0], builder.shape(right)[1]}};
  const ValueId product = builder.append({MatMulOp{}, {left, right}, type, origins});
  if (std::ranges::none_of(siblings, [](const Sibling& sibling) { return sibling.bias.has_value(); })) return product;
  return builder.apply(Function::kAdd, {product, builder.concat(biases, 0)});
}

// The product's result, from one whose columns take turns between its two halves.
ValueId interleaved_product(Builder& builder, const Graph& graph, Node matmul, const Sibling& product) {
  const Shape shape = matmul.type.shape;
  const Shape halves{2, floor_div(shape[1], 2)};
  const Shape pairs{halves[1], 2};
  const Index pair = delinearize(Dim::index(0, shape[1]), pairs);
  const Dim source = linearize(Index{pair[1], pair[0]}, halves);

  const ValueId weight = transposed(builder, matmul.operands[1]);
  const Dim depth = builder.shape(weight)[1];
  const ValueId base = base_of(builder.graph(), weight);
  matmul.operands[1] =
      transposed(builder, builder.graph()[base].is<DequantizeOp>()
                              ? select_channels(builder, base, shape[1], source)
                              : builder.view(weight, {shape[1], depth}, {source, Dim::index(1, depth)}));
  ValueId result = builder.append(std::move(matmul));
  if (product.bias) {
    ValueId bias =
        copy_constant(builder, graph, {product.bias->value, compose(product.bias->index, Index{source})}, {shape[1]});
    builder.set_origins(graph[product.result].origins);
    // A row of a table that the shape picks can only be read in the new order, not stored in it.
    if (is_static_constant(builder.graph(), bias)) bias = builder.constant(defer_value(builder.graph(), bias));
    result = builder.apply(Function::kAdd, {result, bias});
  }
  builder.set_origins({});
  const Index half = delinearize(Dim::index(1, shape[1]), halves);
  const ValueId in_order =
      builder.view(result, shape, {Dim::index(0, shape[0]), linearize(Index{half[1], half[0]}, pairs)});
  return builder.reshape(in_order, graph[product.result].type.shape);
}

// The zeros after each row of a weight [N, K], so that all start on a sector. A short row would grow by too much.
int64_t row_padding(const TensorType& weight) {
  constexpr int64_t kMultiple = 16;
  const int64_t depth = weight.shape[1].value();
  const bool is_for_tensor_cores = is_half(weight.dtype) || weight.dtype == DType::kF32;
  if (!is_for_tensor_cores || depth < 2 * kMultiple || depth * size_of(weight.dtype) % kSectorBytes == 0) return 0;
  return kMultiple - depth % kMultiple;
}

}  // namespace

Graph merge_sibling_matmuls(const Graph& graph) {
  const auto only_user = only_users(graph);
  std::map<decltype(family_of(graph, {})), std::vector<Sibling>> families;
  for (ValueId value = 0; value < graph.size(); ++value) {
    const Node& node = graph[value];
    if (!is_linear_layer(graph, node) || node.type.shape[1] == 0) continue;
    families[family_of(graph, node)].push_back(with_bias(graph, only_user, value));
  }
  std::map<ValueId, ValueId> slices;  // by the old result that each replaces
  return rewrite(graph, [&](Builder& builder, ValueId value, ValueId old_value) {
    const Node& node = graph[old_value];
    const auto family = is_linear_layer(graph, node) ? families.find(family_of(graph, node)) : families.end();
    if (family != families.end() && family->second.size() > 1 && family->second[0].matmul == old_value) {
      const ValueId merged = merged_product(builder, graph, builder.graph()[value].operands[0], family->second);
      builder.set_origins({});
      Dim start = 0;
      for (const Sibling& sibling : family->second) {
        const Dim width = graph[sibling.matmul].type.shape[1];
        slices[sibling.result] = builder.slice(merged, 1, start, width);
        start = start + width;
      }
    }
    const auto slice = slices.find(old_value);
    if (slice == slices.end()) return value;
    builder.set_origins({});
    return builder.reshape(slice->second, node.type.shape);
  });
}

Graph interleave_gates(const Graph& graph) {
  const auto users = users_of(graph);
  const auto only_user = only_users(graph);
  std::map<ValueId, ValueId> replacements;  // by the old result
  return rewrite(graph, [&](Builder& builder, ValueId value, ValueId old_value) {
    const Node& node = graph[old_value];
    if (is_linear_layer(graph, node) && node.type.shape[1] != 0) {
      const std::optional<Dim> width = exact_div(node.type.shape[1], 2);
      const Sibling product = with_bias(graph, only_user, old_value);
      if (width && is_gated_pair(graph, users, product.result, node.type.shape[0], *width)) {
        replacements[product.result] = interleaved_product(builder, graph, builder.graph()[value], product);
      }
    }
    const auto replacement = replacements.find(old_value);
    return replacement == replacements.end() ? value : replacement->second;
  });
}

Graph lay_out_weights(Graph graph) {
  std::map<ValueId, ValueId> laid_out;
  return rewrite(std::move(graph), [&](Builder& builder, ValueId value, ValueId) {
    const Graph& current = builder.graph();
    Node node = current[value];
    if (!multiplies_by_weight(current, node)) return value;
    const ValueId by_rows = transposed(builder, node.operands[1]);
    if (!is_static_constant(current, by_rows)) return value;
    const TensorType type = current[by_rows].type;
    const Dim padding = row_padding(type);
    if (is_reshape(current, by_rows) && padding == 0) return value;
    const auto [entry, is_new] = laid_out.try_emplace(node.operands[1]);
    if (is_new) {
      const ConstantPtr stored = current[base_of(current, by_rows)].as<ConstantOp>()->data;
      ValueId weight = builder.constant(defer_node(current[by_rows], {stored}));
      if (padding != 0) {
        const ValueId zeros = builder.broadcast(builder.scalar(type.dtype, 0), {type.shape[0], padding});
        const ValueId padded = builder.concat(std::array{weight, zeros}, 1);
        weight = builder.slice(builder.constant(defer_value(builder.graph(), padded)), 1, 0, type.shape[1]);
      }
      entry->second = transposed(builder, weight);
    }
    node.operands[1] = entry->second;
    return builder.append(std::move(node));
  });
}

}  // namespace braze
