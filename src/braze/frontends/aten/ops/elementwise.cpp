// Arithmetic, comparisons, activations and conversions. Operands are promoted to the type that PyTorch gave the result.
#include <cmath>

#include "braze/frontends/aten/operators.h"

namespace braze::aten {
namespace {

using enum Function;

// Bools are added, multiplied and ordered as small integers.
ValueId promoted(Builder& builder, Call& call, std::string_view name) {
  const ValueId value = call.operand(name, call.dtype());
  return call.dtype() == DType::kBool ? builder.cast(value, DType::kU8) : value;
}

Values result(Builder& builder, const Call& call, ValueId value) {
  return {call.dtype() == DType::kBool ? builder.cast(value, DType::kBool) : value};
}

template <Function function>
Values unary(Builder& builder, Call& call) {
  return result(builder, call, builder.apply(function, {promoted(builder, call, "self")}));
}

template <Function function>
Values binary(Builder& builder, Call& call) {
  const Values operands{promoted(builder, call, "self"),
                        promoted(builder, call, function == kPow ? "exponent" : "other")};
  return result(builder, call, builder.apply(function, operands));
}

template <Function function>
Values add_scaled(Builder& builder, Call& call) {
  ValueId other = promoted(builder, call, "other");
  if (call.constant("alpha") != 1) other = builder.apply(kMul, {other, promoted(builder, call, "alpha")});
  return result(builder, call, builder.apply(function, {promoted(builder, call, "self"), other}));
}

template <Function function>
Values to_whole(Builder& builder, Call& call) {
  return is_float(call.dtype()) ? unary<function>(builder, call) : Values{call.tensor("self")};
}

ValueId truncated(Builder& builder, ValueId x) {
  if (!is_float(builder.dtype(x))) return x;
  return builder.apply(kSelect, {is_negative(builder, x), builder.apply(kCeil, {x}), builder.apply(kFloor, {x})});
}

Values trunc(Builder& builder, Call& call) { return {truncated(builder, call.tensor("self"))}; }

// From the remainder, as in Python: floor(a / b) is wrong where the quotient rounds up to a whole number.
Values floor_divide(Builder& builder, Call& call) {
  const ValueId a = widened(builder, promoted(builder, call, "self"));
  const ValueId b = widened(builder, promoted(builder, call, "other"));
  const ValueId remainder = builder.apply(kRem, {a, b});
  const ValueId is_inexact = builder.apply(kNot, {apply_scalar(builder, kEqual, remainder, 0)});
  const ValueId signs_differ = builder.apply(kXor, {is_negative(builder, remainder), is_negative(builder, b)});
  const ValueId borrow = builder.cast(builder.apply(kAnd, {is_inexact, signs_differ}), builder.dtype(a));
  const ValueId quotient = builder.apply(kDiv, {a, b});
  if (!is_float(call.dtype())) return {builder.apply(kSub, {quotient, borrow})};
  const ValueId whole = builder.apply(kRound, {builder.apply(kDiv, {builder.apply(kSub, {a, remainder}), b})});
  return {
      builder.apply(kSelect, {apply_scalar(builder, kEqual, b, 0), quotient, builder.apply(kSub, {whole, borrow})})};
}

Values divide(Builder& builder, Call& call) {
  if (!call.has("rounding_mode")) return binary<kDiv>(builder, call);
  if (call.text("rounding_mode") == "floor") return floor_divide(builder, call);
  // PyTorch rounds a 16-bit quotient before it truncates it.
  const ValueId quotient = widened(builder, binary<kDiv>(builder, call).front());
  return {truncated(builder, builder.cast(quotient, call.dtype()))};
}

Values remainder(Builder& builder, Call& call) {
  return {floor_remainder(builder, call.as("self", call.dtype()), call.as("other", call.dtype()))};
}

Values fmod(Builder& builder, Call& call) {
  return {builder.apply(kRem, {call.as("self", call.dtype()), call.as("other", call.dtype())})};
}

Values reciprocal(Builder& builder, Call& call) {
  return {builder.apply(kDiv, {builder.scalar(call.dtype(), 1), promoted(builder, call, "self")})};
}

Values exp2(Builder& builder, Call& call) {
  return {builder.apply(kPow, {builder.scalar(call.dtype(), 2), promoted(builder, call, "self")})};
}

// In f64, so that the logarithm of a power of the base is a whole number.
template <int base>
Values logarithm(Builder& builder, Call& call) {
  const ValueId x = call.as("self", DType::kF64);
  const ValueId quotient = apply_scalar(builder, kDiv, builder.apply(kLog, {x}), std::log(base));
  const ValueId whole = builder.apply(kRound, {quotient});
  const ValueId is_power = builder.apply(kEqual, {builder.apply(kPow, {builder.scalar(DType::kF64, base), whole}), x});
  return {builder.apply(kSelect, {is_power, whole, quotient})};
}

// PyTorch's sign of NaN is 0.
Values sign(Builder& builder, Call& call) {
  const ValueId x = promoted(builder, call, "self");
  const ValueId sign = sign_of(builder, x);
  if (!is_float(call.dtype())) return result(builder, call, sign);
  return {builder.apply(kSelect, {builder.apply(kIsNan, {x}), builder.scalar(call.dtype(), 0), sign})};
}

Values clamp(Builder& builder, Call& call) {
  ValueId x = promoted(builder, call, "self");
  if (call.has("min")) x = builder.apply(kMax, {x, promoted(builder, call, "min")});
  if (call.has("max")) x = builder.apply(kMin, {x, promoted(builder, call, "max")});
  return result(builder, call, x);
}

Values relu(Builder& builder, Call& call) { return {apply_scalar(builder, kMax, call.tensor("self"), 0)}; }

Values silu(Builder& builder, Call& call) {
  const ValueId x = call.tensor("self");
  return {builder.apply(kMul, {x, builder.apply(kSigmoid, {x})})};
}

Values gelu_of_either_form(Builder& builder, Call& call) {
  const ValueId x = call.tensor("self");
  return {call.text("approximate") == "tanh" ? gelu_tanh(builder, x) : gelu(builder, x)};
}

Values is_nan(Builder& builder, Call& call) {
  const ValueId x = call.tensor("self");
  if (is_float(builder.dtype(x))) return {builder.apply(kIsNan, {x})};
  return {builder.broadcast(builder.scalar(DType::kBool, 0), call.shape())};
}

// The result's type doesn't tell the operands', so the tracer adds it.
template <Function function, bool is_swapped>
Values compare(Builder& builder, Call& call) {
  const DType common = call.named_dtype("common_dtype");
  const ValueId self = call.as("self", common);
  const ValueId other = call.as("other", common);
  return {builder.apply(function, is_swapped ? Values{other, self} : Values{self, other})};
}

Values not_equal(Builder& builder, Call& call) { return {builder.apply(kNot, compare<kEqual, false>(builder, call))}; }

template <Function function>
Values logical(Builder& builder, Call& call) {
  if (call.dtype() != DType::kBool) unsupported("bitwise operators are supported only on bools. Use // and %.");
  Values operands{call.as("self", DType::kBool)};
  if (call.has("other")) operands.push_back(call.as("other", DType::kBool));
  return {builder.apply(function, operands)};
}

Values where(Builder& builder, Call& call) {
  return {builder.apply(
      kSelect, {call.as("condition", DType::kBool), call.as("self", call.dtype()), call.as("other", call.dtype())})};
}

Values convert(Builder& /*builder*/, Call& call) { return {call.as("self", call.dtype())}; }

constexpr Operator kOperators[] = {
    {"_to_copy.default", convert},
    {"abs.default", unary<kAbs>},
    {"add.Scalar", add_scaled<kAdd>},
    {"add.Tensor", add_scaled<kAdd>},
    {"atan.default", unary<kAtan>},
    {"bitwise_and.Scalar", logical<kAnd>},
    {"bitwise_and.Tensor", logical<kAnd>},
    {"bitwise_not.default", logical<kNot>},
    {"bitwise_or.Scalar", logical<kOr>},
    {"bitwise_or.Tensor", logical<kOr>},
    {"bitwise_xor.Scalar", logical<kXor>},
    {"bitwise_xor.Tensor", logical<kXor>},
    {"ceil.default", to_whole<kCeil>},
    {"clamp.Tensor", clamp},
    {"clamp.default", clamp},
    {"clone.default", convert},
    {"cos.default", unary<kCos>},
    {"div.Scalar", divide},
    {"div.Scalar_mode", divide},
    {"div.Tensor", divide},
    {"div.Tensor_mode", divide},
    {"eq.Scalar", compare<kEqual, false>},
    {"eq.Tensor", compare<kEqual, false>},
    {"erf.default", unary<kErf>},
    {"erfc.default", unary<kErfc>},
    {"exp.default", unary<kExp>},
    {"exp2.default", exp2},
    {"expm1.default", unary<kExpm1>},
    {"floor.default", to_whole<kFloor>},
    {"floor_divide.Scalar", floor_divide},
    {"floor_divide.default", floor_divide},
    {"fmod.Scalar", fmod},
    {"fmod.Tensor", fmod},
    {"ge.Scalar", compare<kLessEqual, true>},
    {"ge.Tensor", compare<kLessEqual, true>},
    {"gelu.default", gelu_of_either_form},
    {"gt.Scalar", compare<kLess, true>},
    {"gt.Tensor", compare<kLess, true>},
    {"isnan.default", is_nan},
    {"le.Scalar", compare<kLessEqual, false>},
    {"le.Tensor", compare<kLessEqual, false>},
    {"log.default", unary<kLog>},
    {"log10.default", logarithm<10>},
    {"log1p.default", unary<kLog1p>},
    {"log2.default", logarithm<2>},
    {"logical_and.default", logical<kAnd>},
    {"logical_not.default", logical<kNot>},
    {"logical_or.default", logical<kOr>},
    {"logical_xor.default", logical<kXor>},
    {"lt.Scalar", compare<kLess, false>},
    {"lt.Tensor", compare<kLess, false>},
    {"maximum.default", binary<kMax>},
    {"minimum.default", binary<kMin>},
    {"mul.Scalar", binary<kMul>},
    {"mul.Tensor", binary<kMul>},
    {"ne.Scalar", not_equal},
    {"ne.Tensor", not_equal},
    {"neg.default", unary<kNeg>},
    {"pow.Scalar", binary<kPow>},
    {"pow.Tensor_Scalar", binary<kPow>},
    {"pow.Tensor_Tensor", binary<kPow>},
    {"reciprocal.default", reciprocal},
    {"relu.default", relu},
    {"remainder.Scalar", remainder},
    {"remainder.Scalar_Tensor", remainder},
    {"remainder.Tensor", remainder},
    {"round.default", to_whole<kRound>},
    {"rsqrt.default", unary<kRsqrt>},
    {"sigmoid.default", unary<kSigmoid>},
    {"sign.default", sign},
    {"silu.default", silu},
    {"sin.default", unary<kSin>},
    {"sqrt.default", unary<kSqrt>},
    {"sub.Scalar", add_scaled<kSub>},
    {"sub.Tensor", add_scaled<kSub>},
    {"tan.default", unary<kTan>},
    {"tanh.default", unary<kTanh>},
    {"trunc.default", trunc},
    {"where.self", where},
};

}  // namespace

std::span<const Operator> elementwise_operators() { return kOperators; }

}  // namespace braze::aten
