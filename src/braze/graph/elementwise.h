// The table of elementwise functions. A new one is a name here and a row in elementwise.cpp.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "braze/support/dtype.h"

namespace braze {

enum class Function : uint8_t {
  kAdd,
  kSub,
  kMul,
  kRoundedMul,  // never fused into a multiply-add
  kDiv,         // integers round towards zero, and a zero divisor gives 0
  kRem,         // has the dividend's sign, as in C
  kPow,
  kMin,  // a NaN wins, in kMax too
  kMax,
  kNeg,
  kAbs,
  kSqrt,
  kRsqrt,
  kExp,  // from here to kAtan they are transcendental
  kExpm1,
  kLog,
  kLog1p,
  kErf,
  kErfc,
  kOnePlusErf,  // as in GELU. Only its absolute error matters, which makes it half the work
  kTanh,
  kSigmoid,
  kSin,
  kCos,
  kTan,
  kAtan,
  kFloor,
  kCeil,
  kRound,  // ties to even
  kIsNan,
  kEqual,
  kLess,
  kLessEqual,
  kAnd,
  kOr,
  kXor,
  kNot,
  kSelect,      // (condition, if true, if false)
  kCast,        // the only function that rounds to a 16-bit float
  kDequantize,  // (code, zero, scale): (code - zero) * scale. Groups are views of the zeros and scales
};

// Where a rule asks for operands of one type, floats of different widths may mix: a float's type says how it is
// stored, and arithmetic is in f32 (in f64 if an operand is).
enum class TypeRule : uint8_t {
  kNumber,      // numbers of one type -> that type
  kFloat,       // floats -> float
  kFloatTest,   // float -> bool
  kCompare,     // one type -> bool
  kLogical,     // bools -> bool
  kSelect,      // bool, then one type -> that type
  kCast,        // anything -> the type asked for
  kDequantize,  // two integers of one type, then a float -> float
};

struct FunctionInfo {
  Function function;
  std::string_view name;
  int arity;
  TypeRule rule;
  // In generated code, with {0}, {1} and {2} for the operands. Its helpers are in backends/codegen/scalar.h.
  std::string_view expression;
  // For constant folding: on float operands, and on integers or bools. Null where the rule excludes them.
  double (*on_floats)(const double*);
  int64_t (*on_integers)(const int64_t*);
};

const FunctionInfo& info_of(Function function);

// Whether a maths library computes it: at the cost of a dozen instructions, and to within a last bit or two.
bool is_transcendental(Function function);

// Fails, naming the function and the types, if they break its rule. Not for kCast.
DType result_type(Function function, std::span<const DType> operands);

// The float type that holds both.
DType wider_float(DType a, DType b);

enum class Reduction : uint8_t { kSum, kProduct, kMin, kMax };

// The function that a reduction folds with.
Function combiner_of(Reduction reduction);

}  // namespace braze
