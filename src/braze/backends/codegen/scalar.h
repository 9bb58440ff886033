// What generated code is written in, on the GPU and on the CPU alike. The platform's header includes this one, after
// it has defined BRAZE_FN, BRAZE_MATH, f16, bf16, e4m3, widen, to_f16, to_bf16, to_e4m3, fast_exp2, rounded_product,
// float_of_bits and inverse_root.
#pragma once

#define BRAZE_LANES(count) BRAZE_UNROLL for (int lane = 0; lane < (count); ++lane)

namespace braze {

using i8 = signed char;
using u8 = unsigned char;
using i16 = short;
using u16 = unsigned short;
using i32 = int;
using u32 = unsigned;
using i64 = long long;
using u64 = unsigned long long;
using f32 = float;
using f64 = double;

template <class A, class B>
constexpr bool kSame = false;
template <class A>
constexpr bool kSame<A, A> = true;
template <class T>
constexpr bool kIsHalf = kSame<T, f16> || kSame<T, bf16>;
template <class T>
constexpr bool kIsFloat = kSame<T, f32> || kSame<T, f64>;

template <class T>
BRAZE_FN T widen(T x) {
  return x;
}
// Any byte but 0 is true, whatever the caller's buffer holds.
BRAZE_FN bool read(const bool* address) { return *reinterpret_cast<const u8*>(address) != 0; }
template <class T>
BRAZE_FN auto read(const T* address) {
  return widen(*address);
}

template <class T, class Wide>
BRAZE_FN T narrow(Wide x) {
  if constexpr (kSame<T, f16>) {
    return to_f16(x);
  } else if constexpr (kSame<T, bf16>) {
    return to_bf16(x);
  } else if constexpr (kSame<T, e4m3>) {
    return to_e4m3(x);
  } else {
    return T(x);
  }
}

// An operand of a matmul or of attention. Strides that are constants fold away once this is inlined.
template <class T>
struct Matrix {
  const T* data;
  i64 row_stride;
  i64 column_stride;

  BRAZE_FN const T* at(i64 row, i64 column) const { return data + row * row_stride + column * column_stride; }
};

template <class T>
BRAZE_FN Matrix<T> transposed(Matrix<T> matrix) {
  return {matrix.data, matrix.column_stride, matrix.row_stride};
}

// The part of `matrix` whose top left is (row, column).
template <class T>
BRAZE_FN Matrix<T> from(Matrix<T> matrix, i64 row, i64 column) {
  return {matrix.at(row, column), matrix.row_stride, matrix.column_stride};
}

BRAZE_FN constexpr i64 ceil_div(i64 a, i64 b) { return i64(u64(a + b - 1) / u64(b)); }

namespace op {

template <class T>
BRAZE_FN T infinity() {
  return T(float_of_bits(0x7F800000));
}

template <class T>
BRAZE_FN T not_a_number() {
  return T(float_of_bits(0x7FC00000));
}

#define BRAZE_FLOAT_FUNCTION(name)                            \
  BRAZE_FN f32 name(f32 x) { return BRAZE_MATH(name##f)(x); } \
  BRAZE_FN f64 name(f64 x) { return BRAZE_MATH(name)(x); }

BRAZE_FLOAT_FUNCTION(sqrt)
BRAZE_FLOAT_FUNCTION(exp)
BRAZE_FLOAT_FUNCTION(expm1)
BRAZE_FLOAT_FUNCTION(log)
BRAZE_FLOAT_FUNCTION(log1p)
BRAZE_FLOAT_FUNCTION(erf)
BRAZE_FLOAT_FUNCTION(erfc)
BRAZE_FLOAT_FUNCTION(tanh)
BRAZE_FLOAT_FUNCTION(sin)
BRAZE_FLOAT_FUNCTION(cos)
BRAZE_FLOAT_FUNCTION(tan)
BRAZE_FLOAT_FUNCTION(atan)
BRAZE_FLOAT_FUNCTION(floor)
BRAZE_FLOAT_FUNCTION(ceil)
BRAZE_FLOAT_FUNCTION(rint)
BRAZE_FLOAT_FUNCTION(fabs)

// erfc(t) is 2^(t p(t)). This minimax p keeps it within 4e-8, and falls without bound, so nothing needs clamping.
BRAZE_FN f32 one_plus_erf(f32 x) {
  const f32 t = op::fabs(x);
  f32 p = -3.87989154e-05F;
  p = p * t + 0.00039271825F;
  p = p * t - 0.00132238489F;
  p = p * t - 0.00104033933F;
  p = p * t + 0.0284786963F;
  p = p * t - 0.148580281F;
  p = p * t - 0.918396533F;
  p = p * t - 1.6279099F;
  const f32 tail = fast_exp2(p * t);
  return x < 0 ? tail : 2 - tail;
}
BRAZE_FN f64 one_plus_erf(f64 x) { return BRAZE_MATH(erfc)(-x); }

template <class T>
BRAZE_FN T rsqrt(T x) {
  return inverse_root(x);
}

template <class T>
BRAZE_FN T sigmoid(T x) {
  return T(1) / (T(1) + op::exp(-x));
}

template <class T>
BRAZE_FN T abs(T x) {
  if constexpr (kIsFloat<T>) {
    return op::fabs(x);
  } else {
    return x < T(0) ? T(0 - u64(x)) : x;
  }
}

// A NaN on either side wins.
template <class T>
BRAZE_FN constexpr T min(T a, T b) {
  return b < a || b != b ? b : a;
}

template <class T>
BRAZE_FN constexpr T max(T a, T b) {
  return b > a || b != b ? b : a;
}

template <class T>
BRAZE_FN constexpr bool is_minus_one(T x) {
  return T(-1) < T(0) && x == T(-1);
}

// Integer division traps on the CPU for a divisor of 0, and of -1 with the lowest dividend.
template <class T>
BRAZE_FN T div(T a, T b) {
  if constexpr (kIsFloat<T>) {
    return a / b;
  } else {
    return b == 0 ? T(0) : is_minus_one(b) ? T(0 - u64(a)) : T(a / b);
  }
}

BRAZE_FN f32 rem(f32 a, f32 b) { return BRAZE_MATH(fmodf)(a, b); }
BRAZE_FN f64 rem(f64 a, f64 b) { return BRAZE_MATH(fmod)(a, b); }
template <class T>
BRAZE_FN T rem(T a, T b) {
  return b == 0 || is_minus_one(b) ? T(0) : T(a % b);
}

BRAZE_FN f32 pow(f32 a, f32 b) { return BRAZE_MATH(powf)(a, b); }
// The GPU's is within two units in the last place, which would make the integer part of 9^0.5 be 2.
BRAZE_FN f64 pow(f64 a, f64 b) {
  const f64 power = BRAZE_MATH(pow)(a, b);
  const f64 whole = op::rint(power);
  return op::fabs(power - whole) <= 0x1p-51 * op::fabs(whole) ? whole : power;
}
template <class T>
BRAZE_FN T pow(T base, T exponent) {
  if (exponent < T(0)) return base == 1 || is_minus_one(base) ? ((exponent & 1) != 0 ? base : T(1)) : T(0);
  u64 result = 1;
  for (u64 factor = u64(base); exponent != 0; exponent >>= 1, factor *= factor) {
    if ((exponent & 1) != 0) result *= factor;
  }
  return T(result);
}

// The same rule as constant folding has, out of range too.
template <class To, class From>
BRAZE_FN auto cast(From x) {
  if constexpr (kIsHalf<To> || kSame<To, e4m3>) {
    return widen(narrow<To>(f32(x)));
  } else if constexpr (kIsFloat<From> && !kIsFloat<To> && !kSame<To, bool>) {
    if (kSame<To, u64> && x >= From(0x1p63) && x < From(0x1p64)) return To(u64(x));
    return To(x >= From(-0x1p63) && x < From(0x1p63) ? u64(i64(x)) : u64(1) << 63);
  } else {
    return To(x);
  }
}

BRAZE_FN i64 floor_div(i64 a, i64 b) { return op::div(a, b) - i64(op::rem(a, b) != 0 && (a < 0) != (b < 0)); }
BRAZE_FN i64 floor_mod(i64 a, i64 b) { return a - floor_div(a, b) * b; }

// Whether `index` is within `extent`. If not, the runtime hears of it through `fault`.
template <bool kCountsFromEnd, class T>
BRAZE_FN bool check_index(T index, i64 extent, i64& position, i64* fault) {
  position = kCountsFromEnd && index < T(0) ? i64(index) + extent : i64(index);
  if (u64(position) < u64(extent)) return true;
  position = 0;
  fault[1] = i64(index);
  fault[0] = 1;
  return false;
}

BRAZE_FN bool clamp_index(i64 index, i64 extent, i64& position) {
  position = u64(index) < u64(extent) ? index : 0;
  return true;
}

// The folds of reductions and scans.
template <class T>
BRAZE_FN T highest() {
  if constexpr (kIsFloat<T>) {
    return infinity<T>();
  } else {
    return T(-1) < T(0) ? T(~u64(0) >> (65 - 8 * sizeof(T))) : T(~u64(0));
  }
}

// Signed overflow is undefined, so integers are summed and multiplied unsigned, where they wrap.
template <class T>
BRAZE_FN auto wrapping(T x) {
  if constexpr (kIsFloat<T> || kIsHalf<T>) {
    return x;
  } else if constexpr (sizeof(T) <= sizeof(u32)) {
    return u32(x);
  } else {
    return u64(x);
  }
}

template <class T>
BRAZE_FN void add_product(T& sum, T a, T b) {
  sum = T(wrapping(sum) + wrapping(a) * wrapping(b));
}

template <class T>
struct Sum {
  static BRAZE_FN T identity() { return T(0); }
  static BRAZE_FN T combine(T a, T b) { return T(wrapping(a) + wrapping(b)); }
};

template <class T>
struct Product {
  static BRAZE_FN T identity() { return T(1); }
  static BRAZE_FN T combine(T a, T b) { return T(wrapping(a) * wrapping(b)); }
};

template <class T>
struct Least {
  static BRAZE_FN T identity() { return highest<T>(); }
  static BRAZE_FN T combine(T a, T b) { return op::min(a, b); }
};

template <class T>
struct Greatest {
  static BRAZE_FN T identity() { return kIsFloat<T> ? T(-highest<T>()) : T(-1) < T(0) ? T(-highest<T>() - 1) : T(0); }
  static BRAZE_FN T combine(T a, T b) { return op::max(a, b); }
};

}  // namespace op

}  // namespace braze
