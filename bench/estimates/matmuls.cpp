#include "estimates/matmuls.h"

#include <algorithm>
#include <array>

#include "braze/graph/builder.h"
#include "braze/graph/composite.h"
#include "braze/passes/passes.h"
#include "braze/support/arithmetic.h"
#include "braze/support/text.h"

namespace braze::estimates {
namespace {

DType type_named(const std::string& name) {
  for (const DType dtype : {DType::kF32, DType::kF16, DType::kBF16}) {
    if (name_of(dtype) == name) return dtype;
  }
  fail("{} is no type of a stored matmul", in_quotes(name));
}

// Each has other bits, so that no two are merged or folded away.
ValueId constant(Builder& builder, DType dtype, const Extents& extents) {
  const auto filler = static_cast<std::byte>(1 + builder.graph().size() % 50);
  return builder.constant(Constant::deferred(dtype, extents, [=] {
    Tensor tensor(dtype, extents);
    std::fill_n(tensor.mutable_data(), tensor.byte_size(), dtype == DType::kU8 ? std::byte{1} : filler);
    return tensor;
  }));
}

ValueId weight_of(Builder& builder, const Linear& linear, DType dtype) {
  constexpr WeightFormat kInt4{4, 128};
  const Extents extents{linear.channels, linear.depth};
  if (linear.weights == "dense") return constant(builder, dtype, extents);
  if (linear.weights != "int4") fail("{} is no kind of weights", in_quotes(linear.weights));
  const ValueId scales = constant(builder, dtype, {linear.channels, ceil_divide(linear.depth, kInt4.group)});
  return builder.dequantize(kInt4, dtype, {constant(builder, DType::kU8, extents), scales});
}

ValueId result_of(Builder& builder, const Linear& linear, const std::string& name) {
  const DType dtype = type_named(linear.type);
  const Dim rows = Dim::symbol("rows");
  const ValueId x = builder.input(name + ".x", {dtype, {rows, linear.depth}});
  ValueId y = builder.matmul(x, builder.transpose(weight_of(builder, linear, dtype), std::array{1, 0}));
  if (linear.epilogue == "none") return y;
  if (linear.epilogue == "gate") {
    const int64_t half = linear.channels / 2;
    const ValueId gate = builder.slice(y, 1, 0, half);
    const ValueId silu = builder.apply(Function::kMul, {gate, builder.apply(Function::kSigmoid, {gate})});
    return builder.apply(Function::kMul, {silu, builder.slice(y, 1, half, half)});
  }
  y = builder.apply(Function::kAdd, {y, constant(builder, dtype, {linear.channels})});
  if (linear.epilogue == "bias") return y;
  if (linear.epilogue == "gelu") return gelu(builder, y);
  if (linear.epilogue != "residual") fail("{} is no epilogue", in_quotes(linear.epilogue));
  return builder.apply(Function::kAdd, {y, builder.input(name + ".r", {dtype, {rows, linear.channels}})});
}

}  // namespace

FusedGraph regions_of(std::span<const Linear> linears) {
  Graph graph{.symbols = {{"rows"}}};
  Builder builder(graph);
  for (const Linear& linear : linears) {
    const std::string name = fmt::format("y{}", graph.outputs.size());
    builder.output(name, result_of(builder, linear, name));
  }
  graph = run_passes(std::move(graph), {});
  FusedGraph fused = pair_columns(graph, fuse(graph));
  BRAZE_ASSERT(fused.regions.size() == linears.size());
  return fused;
}

}  // namespace braze::estimates
