#include "braze/frontends/onnx/ops/quantized_product.h"

#include <numeric>

#include "braze/frontends/codes.h"
#include "braze/support/arithmetic.h"

namespace braze::onnx {
namespace {

// Where the element [n, k] of a weight comes from. Each is of a constant, in terms of indices 0 and 1.
struct Sources {
  Element codes;
  Element zeros;
  Element scales;
};

const ConstantPtr& data_of(const Graph& graph, const Element& element) {
  return graph[element.value].as<ConstantOp>()->data;
}

std::optional<Sources> find_sources(const Graph& graph, ValueId weight) {
  const Shape& shape = graph[weight].type.shape;
  if (!static_extents(shape) || product(shape) == 0) return std::nullopt;
  Element element = through_views(graph, {weight, identity_index(shape)});
  while (graph[element.value].applies(Function::kCast) && is_float(graph[element.value].type.dtype)) {
    element = operand_element(graph, element, 0);
  }
  if (!graph[element.value].applies(Function::kDequantize)) return std::nullopt;
  const Sources sources{operand_element(graph, element, 0), operand_element(graph, element, 1),
                        operand_element(graph, element, 2)};
  bool is_fixed = true;
  for (const Element* source : {&sources.codes, &sources.zeros, &sources.scales}) {
    is_fixed &= graph[source->value].is<ConstantOp>();
    for (const Dim& position : source->index) {
      for_each_variable(position, [&](const Atom& atom) { is_fixed &= atom.kind != AtomKind::kSymbol; });
    }
  }
  return is_fixed && size_of(graph[sources.codes.value].type.dtype) == 1 ? std::optional(sources) : std::nullopt;
}

// How many neighbours along K read one element of a parameter: 0 if all do.
int64_t run_length(const Graph& graph, const Element& parameter, const Shape& shape) {
  const Dim offset = linearize(parameter.index, graph[parameter.value].type.shape);
  if (!offset.uses_index(1)) return 0;
  const auto at = [&](int64_t k) { return offset.evaluate({}, Extents{0, k}); };
  int64_t length = 1;
  while (length < shape[1].value() && at(length) == at(0)) ++length;
  Index first_of_run = identity_index(shape);
  first_of_run[1] = floor_div(first_of_run[1], length) * length;
  return substitute_indices(offset, first_of_run) == offset ? length : 1;
}

QuantizedWeight describe(const Graph& graph, const Call& call, const Sources& sources, const TensorType& type) {
  const int64_t depth = type.shape[1].value();
  const int64_t run =
      std::gcd(run_length(graph, sources.scales, type.shape), run_length(graph, sources.zeros, type.shape));
  const int64_t group = run == 0 ? depth : run;
  const Shape per_group{type.shape[0], ceil_divide(depth, group)};
  Index first_of_group = identity_index(per_group);
  first_of_group[1] = first_of_group[1] * group;

  const int bits = call.bits_of(data_of(graph, sources.codes));
  const auto unsigned_data = [&](const Element& element) { return unsigned_codes(data_of(graph, element), bits); };
  return {.dtype = type.dtype,
          .bits = bits,
          .group = group,
          .codes = viewed(unsigned_data(sources.codes), type.shape, sources.codes.index),
          .scales = viewed(data_of(graph, sources.scales), per_group, compose(sources.scales.index, first_of_group)),
          .zeros = viewed(unsigned_data(sources.zeros), per_group, compose(sources.zeros.index, first_of_group))};
}

// x [..., K] times the transpose of `weight` [N, K], if that is quantized.
std::optional<ValueId> linear(Builder& builder, const Call& call, ValueId x, ValueId weight) {
  const Graph& graph = builder.graph();
  const TensorType& type = builder.type(weight);
  const std::optional<Sources> sources = find_sources(graph, weight);
  if (!sources) return std::nullopt;
  // By the constants, since some tools give each reader a DequantizeLinear of its own.
  std::string key = to_string(type);
  for (const Element* source : {&sources->codes, &sources->zeros, &sources->scales}) {
    const std::optional<double> number = uniform_value(graph, source->value);
    key += number ? fmt::format(" {}", *number) : fmt::format(" %{}{}", source->value, to_string(source->index));
  }
  return call.quantized_layers().multiply(x, key, [&] { return describe(graph, call, *sources, type); });
}

// Of the last two axes.
ValueId transposed(Builder& builder, ValueId x) {
  const int rank = builder.rank(x);
  return rank < 2 ? x : builder.move_axis(x, rank - 2, rank - 1);
}

}  // namespace

ValueId multiply(Builder& builder, Call& call, ValueId left, ValueId right) {
  if (builder.rank(right) == 2) {
    if (const auto product = linear(builder, call, left, transposed(builder, right))) return *product;
  }
  if (builder.rank(left) == 2) {
    if (const auto product = linear(builder, call, transposed(builder, right), left))
      return transposed(builder, *product);
  }
  return builder.matmul(left, right);
}

}  // namespace braze::onnx
