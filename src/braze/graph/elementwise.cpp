#include "braze/graph/elementwise.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "braze/support/error.h"
#include "braze/support/text.h"

namespace braze {
namespace {

// Integers wrap, as they do in kernels.
uint64_t bits(int64_t value) { return static_cast<uint64_t>(value); }

int64_t divide(int64_t a, int64_t b) { return b == 0 ? 0 : b == -1 ? static_cast<int64_t>(0 - bits(a)) : a / b; }

int64_t power(int64_t base, int64_t exponent) {
  if (exponent < 0) return base == 1 || base == -1 ? ((exponent & 1) != 0 ? base : 1) : 0;
  uint64_t result = 1;
  for (uint64_t factor = bits(base); exponent != 0; exponent >>= 1, factor *= factor) {
    if ((exponent & 1) != 0) result *= factor;
  }
  return static_cast<int64_t>(result);
}

#define FLOATS(result) [](const double* x) { return static_cast<double>(result); }
#define INTEGERS(result) [](const int64_t* x) { return static_cast<int64_t>(result); }
#define BOTH(result) FLOATS(result), INTEGERS(result)

using enum Function;
using Rule = TypeRule;

// clang-format off
constexpr auto kFunctions = std::to_array<FunctionInfo>({
    {kAdd, "add", 2, Rule::kNumber, "{0} + {1}", FLOATS(x[0] + x[1]), INTEGERS(bits(x[0]) + bits(x[1]))},
    {kSub, "sub", 2, Rule::kNumber, "{0} - {1}", FLOATS(x[0] - x[1]), INTEGERS(bits(x[0]) - bits(x[1]))},
    {kMul, "mul", 2, Rule::kNumber, "{0} * {1}", FLOATS(x[0] * x[1]), INTEGERS(bits(x[0]) * bits(x[1]))},
    {kRoundedMul, "rounded_mul", 2, Rule::kFloat, "rounded_product({0}, {1})", FLOATS(x[0] * x[1])},
    {kDiv, "div", 2, Rule::kNumber, "op::div({0}, {1})", FLOATS(x[0] / x[1]), INTEGERS(divide(x[0], x[1]))},
    {kRem, "rem", 2, Rule::kNumber, "op::rem({0}, {1})", FLOATS(std::fmod(x[0], x[1])),
     INTEGERS(x[1] == 0 || x[1] == -1 ? 0 : x[0] % x[1])},
    {kPow, "pow", 2, Rule::kNumber, "op::pow({0}, {1})", FLOATS(std::pow(x[0], x[1])), INTEGERS(power(x[0], x[1]))},
    {kMin, "min", 2, Rule::kNumber, "op::min({0}, {1})", FLOATS(std::isnan(x[1]) ? x[1] : std::min(x[0], x[1])),
     INTEGERS(std::min(x[0], x[1]))},
    {kMax, "max", 2, Rule::kNumber, "op::max({0}, {1})", FLOATS(std::isnan(x[1]) ? x[1] : std::max(x[0], x[1])),
     INTEGERS(std::max(x[0], x[1]))},
    {kNeg, "neg", 1, Rule::kNumber, "-{0}", FLOATS(-x[0]), INTEGERS(0 - bits(x[0]))},
    {kAbs, "abs", 1, Rule::kNumber, "op::abs({0})", FLOATS(std::fabs(x[0])),
     INTEGERS(x[0] < 0 ? 0 - bits(x[0]) : bits(x[0]))},
    {kSqrt, "sqrt", 1, Rule::kFloat, "op::sqrt({0})", FLOATS(std::sqrt(x[0]))},
    {kRsqrt, "rsqrt", 1, Rule::kFloat, "op::rsqrt({0})", FLOATS(1 / std::sqrt(x[0]))},
    {kExp, "exp", 1, Rule::kFloat, "op::exp({0})", FLOATS(std::exp(x[0]))},
    {kExpm1, "expm1", 1, Rule::kFloat, "op::expm1({0})", FLOATS(std::expm1(x[0]))},
    {kLog, "log", 1, Rule::kFloat, "op::log({0})", FLOATS(std::log(x[0]))},
    {kLog1p, "log1p", 1, Rule::kFloat, "op::log1p({0})", FLOATS(std::log1p(x[0]))},
    {kErf, "erf", 1, Rule::kFloat, "op::erf({0})", FLOATS(std::erf(x[0]))},
    {kErfc, "erfc", 1, Rule::kFloat, "op::erfc({0})", FLOATS(std::erfc(x[0]))},
    {kOnePlusErf, "one_plus_erf", 1, Rule::kFloat, "op::one_plus_erf({0})", FLOATS(std::erfc(-x[0]))},
    {kTanh, "tanh", 1, Rule::kFloat, "op::tanh({0})", FLOATS(std::tanh(x[0]))},
    {kSigmoid, "sigmoid", 1, Rule::kFloat, "op::sigmoid({0})", FLOATS(1 / (1 + std::exp(-x[0])))},
    {kSin, "sin", 1, Rule::kFloat, "op::sin({0})", FLOATS(std::sin(x[0]))},
    {kCos, "cos", 1, Rule::kFloat, "op::cos({0})", FLOATS(std::cos(x[0]))},
    {kTan, "tan", 1, Rule::kFloat, "op::tan({0})", FLOATS(std::tan(x[0]))},
    {kAtan, "atan", 1, Rule::kFloat, "op::atan({0})", FLOATS(std::atan(x[0]))},
    {kFloor, "floor", 1, Rule::kFloat, "op::floor({0})", FLOATS(std::floor(x[0]))},
    {kCeil, "ceil", 1, Rule::kFloat, "op::ceil({0})", FLOATS(std::ceil(x[0]))},
    {kRound, "round", 1, Rule::kFloat, "op::rint({0})", FLOATS(std::nearbyint(x[0]))},
    {kIsNan, "is_nan", 1, Rule::kFloatTest, "{0} != {0}", FLOATS(std::isnan(x[0]))},
    {kEqual, "equal", 2, Rule::kCompare, "{0} == {1}", BOTH(x[0] == x[1])},
    {kLess, "less", 2, Rule::kCompare, "{0} < {1}", BOTH(x[0] < x[1])},
    {kLessEqual, "less_equal", 2, Rule::kCompare, "{0} <= {1}", BOTH(x[0] <= x[1])},
    {kAnd, "and", 2, Rule::kLogical, "{0} && {1}", nullptr, INTEGERS(x[0] & x[1])},
    {kOr, "or", 2, Rule::kLogical, "{0} || {1}", nullptr, INTEGERS(x[0] | x[1])},
    {kXor, "xor", 2, Rule::kLogical, "{0} != {1}", nullptr, INTEGERS(x[0] ^ x[1])},
    {kNot, "not", 1, Rule::kLogical, "!{0}", nullptr, INTEGERS(x[0] == 0)},
    {kSelect, "select", 3, Rule::kSelect, "{0} ? {1} : {2}", BOTH(x[0] != 0 ? x[1] : x[2])},
    {kCast, "cast", 1, Rule::kCast, "{0}", BOTH(x[0])},
    {kDequantize, "dequantize", 3, Rule::kDequantize, "(i64({0}) - i64({1})) * {2}", FLOATS((x[0] - x[1]) * x[2])},
});
// clang-format on

static_assert([] {
  for (size_t i = 0; i < kFunctions.size(); ++i) {
    if (static_cast<size_t>(kFunctions[i].function) != i) return false;
  }
  return true;
}());

std::optional<DType> common_type(std::span<const DType> types) {
  DType common = types.front();
  for (const DType type : types) {
    if (type != common && !(is_float(type) && is_float(common))) return std::nullopt;
    if (type != common) common = wider_float(type, common);
  }
  return common;
}

}  // namespace

const FunctionInfo& info_of(Function function) { return kFunctions[static_cast<size_t>(function)]; }

bool is_transcendental(Function function) { return function == kPow || (function >= kExp && function <= kAtan); }

DType wider_float(DType a, DType b) { return a == b ? a : std::max({a, b, DType::kF32}); }

DType result_type(Function function, std::span<const DType> operands) {
  const FunctionInfo& info = info_of(function);
  BRAZE_ASSERT(info.rule != Rule::kCast && std::ssize(operands) == info.arity);
  const auto need = [&](bool holds, std::string_view rule) {
    if (!holds) fail("{} needs {}, but got {}", info.name, rule, join(operands, ", ", name_of));
  };
  const std::optional<DType> common = common_type(operands.subspan(info.rule == Rule::kSelect ? 1 : 0));
  const DType type = common.value_or(DType::kBool);
  switch (info.rule) {
    case Rule::kNumber:
      need(type != DType::kBool, "numbers of one type");
      return type;
    case Rule::kFloat:
    case Rule::kFloatTest:
      need(is_float(type), "a float");
      return info.rule == Rule::kFloat ? type : DType::kBool;
    case Rule::kCompare:
      need(common.has_value(), "operands of one type");
      return DType::kBool;
    case Rule::kLogical:
      need(common == DType::kBool, "bools");
      return DType::kBool;
    case Rule::kSelect:
      need(operands[0] == DType::kBool && common.has_value(), "a bool and two operands of one type");
      return type;
    default:
      need(is_integer(operands[0]) && operands[1] == operands[0] && is_float(operands[2]),
           "codes and zero points of one integer type, and float scales");
      return operands[2];
  }
}

Function combiner_of(Reduction reduction) {
  constexpr std::array kCombiners{kAdd, kMul, kMin, kMax};
  return kCombiners[static_cast<size_t>(reduction)];
}

}  // namespace braze
