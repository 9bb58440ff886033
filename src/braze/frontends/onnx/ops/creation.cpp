// Operators that make tensors from attributes and shapes, and read no data.
#include <algorithm>
#include <cmath>

#include "braze/frontends/onnx/ops/common.h"

namespace braze::onnx {
namespace {

Values constant(Builder& builder, Call& call) {
  if (call.has("value")) return {builder.constant(call.tensor("value"))};
  if (call.has("value_float")) return {builder.scalar(DType::kF32, call.real("value_float"))};
  if (call.has("value_int"))
    return {builder.constant(Tensor::from_integers(DType::kI64, {}, Integers{call.integer("value_int")}))};
  if (call.has("value_floats")) {
    const std::vector<double> values = call.reals("value_floats");
    return {builder.constant(Tensor::from_doubles(DType::kF32, {std::ssize(values)}, values))};
  }
  if (call.has("value_ints")) {
    const Integers values = call.integers("value_ints");
    return {builder.constant(Tensor::from_integers(DType::kI64, {std::ssize(values)}, values))};
  }
  unsupported("only dense tensors of numbers are supported. Save sparse ones dense, and keep text outside the model.");
}

Values constant_of_shape(Builder& builder, Call& call) {
  const Shape shape = call.known_dims(0, "shape");
  for (const Dim& dim : shape) builder.require_at_most(0, dim, "makes a tensor of shape " + to_string(shape));
  const ValueId value = call.has("value") ? builder.constant(call.tensor("value")) : builder.scalar(DType::kF32, 0);
  return {builder.broadcast(builder.reshape(value, {}), shape)};
}

Values shape(Builder& builder, Call& call) {
  const Shape& dims = builder.shape(call.operand(0));
  const int64_t rank = std::ssize(dims);
  const auto clamped = [&](int64_t axis) { return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank); };
  const int64_t start = clamped(call.integer("start", 0));
  const int64_t end = std::max(start, clamped(call.integer("end", rank)));
  return {builder.dims(std::span(dims.begin() + start, dims.begin() + end))};
}

Values size(Builder& builder, Call& call) {
  return {builder.iota(DType::kI64, {}, product(builder.shape(call.operand(0))))};
}

Dim range_length(Dim start, Dim limit, int64_t step) {
  return max(step > 0 ? ceil_div(limit - start, step) : ceil_div(start - limit, -Dim(step)), 0);
}

std::optional<double> known_number(const Builder& builder, ValueId value) {
  const std::optional<Tensor> tensor = builder.known_tensor(value);
  return tensor && tensor->size() == 1 ? std::optional(tensor->double_at(0)) : std::nullopt;
}

// A float that is a whole constant, or is cast from an extent, as in torch.arange(length, dtype=torch.float32).
std::optional<Dim> known_whole_number(const Builder& builder, ValueId value) {
  if (const auto number = known_number(builder, value)) {
    const bool is_whole = std::abs(*number) < 0x1p53 && *number == std::floor(*number);
    return is_whole ? std::optional<Dim>(static_cast<int64_t>(*number)) : std::nullopt;
  }
  const Node& node = builder.graph()[value];
  if (node.is<ViewOp>()) return known_whole_number(builder, node.operands[0]);
  if (!node.applies(Function::kCast) || is_float(builder.dtype(node.operands[0]))) return std::nullopt;
  const auto dims = builder.known_integers(node.operands[0]);
  return dims && dims->size() == 1 ? std::optional(dims->front()) : std::nullopt;
}

Dim float_range_length(const Builder& builder, Call& call) {
  const auto number = [&](size_t position, std::string_view role) {
    const std::optional<double> value = known_number(builder, call.operand(position));
    if (!value) call.refuse_unknown(position, role);
    return *value;
  };
  const double step = number(2, "step");
  if (step == 0) fail("its step is 0");
  const auto start = known_whole_number(builder, call.operand(0));
  const auto limit = known_whole_number(builder, call.operand(1));
  const auto whole_step = known_whole_number(builder, call.operand(2));
  if (start && limit && whole_step) return range_length(*start, *limit, whole_step->value());

  const double first = number(0, "start");
  const double length = std::ceil((number(1, "limit") - first) / step);
  if (!(length < 0x1p53)) fail("its range has {} elements", length);
  return static_cast<int64_t>(std::max(length, 0.0));
}

Values range(Builder& builder, Call& call) {
  const DType dtype = builder.dtype(call.operand(0));
  if (call.has("stash_type") && call.dtype("stash_type") != DType::kF32 && is_half(dtype)) {
    unsupported("only a stash_type of FLOAT is supported. Export with that.");
  }
  if (!is_float(dtype)) {
    const Dim start = call.known_dim(0, "start");
    const int64_t step = call.known_integer(2, "step");
    if (step == 0) fail("its step is 0");
    const Dim length = range_length(start, call.known_dim(1, "limit"), step);
    return {builder.iota(dtype, {length}, start + Dim::index(0, length) * step)};
  }
  const Dim length = float_range_length(builder, call);
  const ValueId counts = builder.iota(compute_type(dtype), {length}, Dim::index(0, length));
  const ValueId offsets = builder.apply(Function::kMul, {counts, call.operand(2)});
  return {stored_as(builder, builder.apply(Function::kAdd, {offsets, call.operand(0)}), dtype)};
}

constexpr Operator kOperators[] = {
    {"Constant", 1, constant}, {"ConstantOfShape", 9, constant_of_shape}, {"Range", 11, range}, {"Shape", 1, shape},
    {"Size", 1, size},
};

}  // namespace

std::span<const Operator> creation_operators() { return kOperators; }

}  // namespace braze::onnx
