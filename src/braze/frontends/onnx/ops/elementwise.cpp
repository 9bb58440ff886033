// Arithmetic, comparisons, activations and conversions.
#include <cmath>

#include "braze/frontends/onnx/ops/common.h"

namespace braze::onnx {
namespace {

using enum Function;

template <Function function>
Values direct(Builder& builder, Call& call) {
  Values operands;
  while (std::ssize(operands) < info_of(function).arity) operands.push_back(call.operand(operands.size()));
  return {builder.apply(function, operands)};
}

template <Function function>
Values swapped(Builder& builder, Call& call) {
  return {builder.apply(function, {call.operand(1), call.operand(0)})};
}

template <Function function>
Values fold(Builder& builder, Call& call) {
  const Values operands = call.operands();
  ValueId result = operands.front();
  for (const ValueId operand : std::span(operands).subspan(1)) result = builder.apply(function, {result, operand});
  return {result};
}

Values mean_of_operands(Builder& builder, Call& call) {
  const ValueId sum = fold<kAdd>(builder, call).front();
  const auto count = static_cast<double>(call.operands().size());
  return {stored_as(builder, apply_scalar(builder, kDiv, sum, count), builder.dtype(sum))};
}

Values reciprocal(Builder& builder, Call& call) {
  const ValueId x = call.operand(0);
  return {builder.apply(kDiv, {builder.scalar(builder.dtype(x), 1), x})};
}

Values sign(Builder& builder, Call& call) { return {sign_of(builder, call.operand(0))}; }

// The exponent may have any type, and the result has the base's.
Values power(Builder& builder, Call& call) {
  const ValueId base = call.operand(0);
  const ValueId exponent = call.operand(1);
  const DType dtype = builder.dtype(base);
  if (is_float(dtype) && is_float(builder.dtype(exponent))) {
    return {stored_as(builder, builder.apply(kPow, {base, exponent}), dtype)};
  }
  const DType common = is_float(builder.dtype(exponent)) ? DType::kF64 : compute_type(dtype);
  const ValueId result = builder.apply(kPow, {builder.cast(base, common), builder.cast(exponent, common)});
  return {is_float(dtype) ? stored_as(builder, result, dtype) : builder.cast(result, dtype)};
}

Values modulo(Builder& builder, Call& call) {
  if (call.flag("fmod")) return direct<kRem>(builder, call);
  return {floor_remainder(builder, call.operand(0), call.operand(1))};
}

Values clip(Builder& builder, Call& call) {
  ValueId x = call.operand(0);
  const DType dtype = builder.dtype(x);
  const auto bound = [&](std::string_view name, size_t position) -> std::optional<ValueId> {
    if (call.opset() >= 11) return call.optional_operand(position);
    return call.has(name) ? std::optional(builder.scalar(dtype, call.real(name))) : std::nullopt;
  };
  if (const auto lowest = bound("min", 1)) x = builder.apply(kMax, {x, *lowest});
  if (const auto highest = bound("max", 2)) x = builder.apply(kMin, {x, *highest});
  return {x};
}

Values is_infinite(Builder& builder, Call& call) {
  const ValueId x = call.operand(0);
  const auto detect = [&](std::string_view name, double infinity) {
    return call.flag(name, true) ? apply_scalar(builder, kEqual, x, infinity) : builder.scalar(DType::kBool, 0);
  };
  const ValueId found = builder.apply(kOr, {detect("detect_negative", -HUGE_VAL), detect("detect_positive", HUGE_VAL)});
  return {builder.broadcast(found, builder.shape(x))};
}

Values relu(Builder& builder, Call& call) {
  const ValueId x = call.operand(0);
  return {apply_scalar(builder, kMax, x, 0)};
}

// `x` where it isn't negative, and alpha * `below` where it is.
ValueId with_negative_part(Builder& builder, ValueId x, double alpha, ValueId below) {
  const ValueId scaled = apply_scalar(builder, kMul, below, alpha);
  return stored_as(builder, builder.apply(kSelect, {is_negative(builder, x), scaled, x}), builder.dtype(x));
}

Values leaky_relu(Builder& builder, Call& call) {
  const ValueId x = call.operand(0);
  return {with_negative_part(builder, x, call.real("alpha", 0.01F), x)};
}

Values elu(Builder& builder, Call& call) {
  const ValueId x = call.operand(0);
  const ValueId below = apply_scalar(builder, kSub, builder.apply(kExp, {x}), 1);
  return {with_negative_part(builder, x, call.real("alpha", 1), below)};
}

ValueId ramp(Builder& builder, ValueId x, double slope, double offset) {
  const ValueId line = apply_scalar(builder, kAdd, apply_scalar(builder, kMul, x, slope), offset);
  return stored_as(builder, apply_scalar(builder, kMax, apply_scalar(builder, kMin, line, 1), 0), builder.dtype(x));
}

Values hard_sigmoid(Builder& builder, Call& call) {
  return {ramp(builder, call.operand(0), call.real("alpha", 0.2F), call.real("beta", 0.5))};
}

Values hard_swish(Builder& builder, Call& call) {
  const ValueId x = call.operand(0);
  return {builder.apply(kMul, {x, ramp(builder, x, 1.0 / 6, 0.5)})};
}

// max(x, 0) + log(1 + exp(-|x|)), which can't overflow.
Values softplus(Builder& builder, Call& call) {
  const ValueId decay = builder.apply(kExp, {builder.apply(kNeg, {builder.apply(kAbs, {call.operand(0)})})});
  return {builder.apply(kAdd, {relu(builder, call).front(), builder.apply(kLog1p, {decay})})};
}

Values gelu_of_either_form(Builder& builder, Call& call) {
  const bool is_exact = call.choice("approximate", {"none", "tanh"}) == "none";
  return {is_exact ? gelu(builder, call.operand(0)) : gelu_tanh(builder, call.operand(0))};
}

template <ValueId (*activate)(Builder&, ValueId)>
Values biased(Builder& builder, Call& call) {
  const ValueId x = call.operand(0);
  const std::optional<ValueId> bias = call.optional_operand(1);
  return {activate(builder, bias ? builder.apply(kAdd, {x, builder.broadcast(*bias, builder.shape(x))}) : x)};
}

Values exact_gelu(Builder& builder, Call& call) { return {gelu(builder, call.operand(0))}; }

Values quick_gelu(Builder& builder, Call& call) {
  const ValueId x = call.operand(0);
  const ValueId gate = builder.apply(kSigmoid, {apply_scalar(builder, kMul, x, call.real("alpha", 1.702F))});
  return {stored_as(builder, builder.apply(kMul, {x, gate}), builder.dtype(x))};
}

Values convert(Builder& builder, Call& call, DType dtype) {
  // These apply only to 8-bit floats, which are refused.
  call.ignore("saturate");
  call.ignore("round_mode");
  return {builder.cast(call.operand(0), dtype)};
}

Values cast(Builder& builder, Call& call) { return convert(builder, call, call.dtype("to")); }
Values cast_like(Builder& builder, Call& call) { return convert(builder, call, builder.dtype(call.operand(1))); }

constexpr Operator kOperators[] = {
    {"Abs", 6, direct<kAbs>},
    {"Add", 7, direct<kAdd>},
    {"And", 7, direct<kAnd>},
    {"Cast", 6, cast},
    {"CastLike", 15, cast_like},
    {"Ceil", 6, direct<kCeil>},
    {"Clip", 6, clip},
    {"Cos", 7, direct<kCos>},
    {"Div", 7, direct<kDiv>},
    {"Elu", 6, elu},
    {"Equal", 7, direct<kEqual>},
    {"Erf", 9, direct<kErf>},
    {"Exp", 6, direct<kExp>},
    {"Floor", 6, direct<kFloor>},
    {"Gelu", 20, gelu_of_either_form},
    {"Greater", 7, swapped<kLess>},
    {"GreaterOrEqual", 12, swapped<kLessEqual>},
    {"HardSigmoid", 6, hard_sigmoid},
    {"HardSwish", 14, hard_swish},
    {"IsInf", 10, is_infinite},
    {"IsNaN", 9, direct<kIsNan>},
    {"LeakyRelu", 6, leaky_relu},
    {"Less", 7, direct<kLess>},
    {"LessOrEqual", 12, direct<kLessEqual>},
    {"Log", 6, direct<kLog>},
    {"Max", 6, fold<kMax>},
    {"Mean", 6, mean_of_operands},
    {"Min", 6, fold<kMin>},
    {"Mod", 10, modulo},
    {"Mul", 7, direct<kMul>},
    {"Neg", 6, direct<kNeg>},
    {"Not", 1, direct<kNot>},
    {"Or", 7, direct<kOr>},
    {"Pow", 7, power},
    {"Reciprocal", 6, reciprocal},
    {"Relu", 6, relu},
    {"Round", 11, direct<kRound>},
    {"Sigmoid", 6, direct<kSigmoid>},
    {"Sign", 9, sign},
    {"Sin", 7, direct<kSin>},
    {"Softplus", 1, softplus},
    {"Sqrt", 6, direct<kSqrt>},
    {"Sub", 7, direct<kSub>},
    {"Sum", 6, fold<kAdd>},
    {"Tanh", 6, direct<kTanh>},
    {"Where", 9, direct<kSelect>},
    {"Xor", 7, direct<kXor>},
    {"com.microsoft.BiasGelu", 1, biased<gelu>},
    {"com.microsoft.FastGelu", 1, biased<gelu_tanh>},
    {"com.microsoft.Gelu", 1, exact_gelu},
    {"com.microsoft.QuickGelu", 1, quick_gelu},
};

}  // namespace

std::span<const Operator> elementwise_operators() { return kOperators; }

}  // namespace braze::onnx
