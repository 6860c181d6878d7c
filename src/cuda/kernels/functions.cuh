// The elementwise functions of ops/elementwise.h, under the same names. FAST_MATH is set where results are rounded to
// 16 or 8 bits anyway.
#pragma once

#include "common.cuh"

namespace fn {

#define FUNCTION(name, ...) \
  template <class T>        \
  INLINE auto name(__VA_ARGS__)
#define FROM_LIBRARY(name) \
  FUNCTION(name, T x) { return ::name(x); }

// clang-format off
FROM_LIBRARY(floor) FROM_LIBRARY(ceil) FROM_LIBRARY(sqrt) FROM_LIBRARY(log) FROM_LIBRARY(erf) FROM_LIBRARY(tanh)
FROM_LIBRARY(sin) FROM_LIBRARY(cos) FROM_LIBRARY(tan) FROM_LIBRARY(asin) FROM_LIBRARY(acos) FROM_LIBRARY(atan)
FROM_LIBRARY(sinh) FROM_LIBRARY(cosh) FROM_LIBRARY(asinh) FROM_LIBRARY(acosh) FROM_LIBRARY(atanh)

FUNCTION(is_negative, T x) { if constexpr (T(-1) > T(0)) return false; else return x < 0; }
FUNCTION(neg, T x) { if constexpr (kIsFloat<T>) return -x; else return T(-uint64(x)); }
FUNCTION(abs, T x) { if constexpr (kIsFloat<T>) return ::fabs(x); else return is_negative(x) ? neg(x) : x; }
FUNCTION(add, T x, T y) { if constexpr (kIsFloat<T>) return x + y; else return T(uint64(x) + uint64(y)); }
FUNCTION(sub, T x, T y) { if constexpr (kIsFloat<T>) return x - y; else return T(uint64(x) - uint64(y)); }
FUNCTION(mul, T x, T y) { if constexpr (kIsFloat<T>) return x * y; else return T(uint64(x) * uint64(y)); }
FUNCTION(exp, T x) { if constexpr (FAST_MATH && kSame<T, float>) return __expf(x); else return ::exp(x); }
// clang-format on

FUNCTION(div, T x, T y) {
  if constexpr (FAST_MATH && kSame<T, float>) {
    float result;
    asm("div.full.f32 %0, %1, %2;" : "=f"(result) : "f"(x), "f"(y));
    return result;
  } else if constexpr (kIsFloat<T>) {
    return x / y;
  } else {
    return y == 0 ? T(0) : is_negative(y) && y == T(-1) ? neg(x) : T(x / y);
  }
}

FUNCTION(max, T x, T y) {
  if constexpr (kSame<T, float>) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(y));
    return x;
  } else {
    return y != y || y > x ? y : x;
  }
}

FUNCTION(min, T x, T y) {
  if constexpr (kSame<T, float>) {
    asm("min.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(y));
    return x;
  } else {
    return y != y || y < x ? y : x;
  }
}

FUNCTION(fmod, T x, T y) {
  if constexpr (kIsFloat<T>) {
    return ::fmod(x, y);
  } else {
    return y == 0 || (is_negative(y) && y == T(-1)) ? T(0) : T(x % y);
  }
}

FUNCTION(mod, T x, T y) {
  const T rest = fmod(x, y);
  if (rest == 0) return T(T(0) * (is_negative(y) ? T(-1) : T(1)));
  return is_negative(rest) != is_negative(y) ? T(rest + y) : rest;
}

FUNCTION(pow, T x, T y) {
  if constexpr (kIsFloat<T>) {
    return ::pow(x, y);
  } else {
    if (is_negative(y) && x != 1 && x != T(-1)) return T(0);
    uint64 result = 1;
    for (uint64 base = x, bits = is_negative(y) ? -uint64(y) : uint64(y); bits != 0; base *= base, bits >>= 1) {
      if (bits & 1) result *= base;
    }
    return T(result);
  }
}

/// These take one instruction each, since they flush subnormal numbers.
INLINE float power_of_two(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
INLINE float rough_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

FUNCTION(sigmoid, T x) {
  if constexpr (FAST_MATH && kSame<T, float>) {
    return rough_reciprocal(1 + power_of_two(x * -1.44269504F));
  } else {
    return 1 / (1 + exp(-x));
  }
}

/// In 16 bits it is within 2^-11 of itself, like the rounding of its result.
FUNCTION(rough_tanh, T x) {
  if constexpr (FAST_MATH && kSame<T, float>) {
    asm("tanh.approx.f32 %0, %0;" : "+f"(x));
    return x;
  } else {
    return tanh(x);
  }
}

/// x * sigmoid(y), given their halves too. An epilogue is bound by its special functions, and this takes one where a
/// sigmoid takes two.
FUNCTION(gated, T x, T y, T half_x, T half_y) {
  if constexpr (FAST_MATH && kSame<T, float>) {
    return fmaf(half_x, rough_tanh(half_y), half_x);
  } else {
    return x * sigmoid(y);
  }
}

FUNCTION(gelu, T x) {
  if constexpr (FAST_MATH && kSame<T, float>) {
    // The polynomial is fitted to log2(erfc(h * sqrt(2))), and always falls. The result is within 3e-6, and within a
    // thousandth of itself down to x = -4.
    const float h = fabsf(0.5F * x);
    const float power =
        h * (-2.30182195F + h * (-1.84042047F + h * (-0.41127003F + h * (0.10904408F - h * 0.01357006F))));
    return fmaf(h, 1 - power_of_two(power), 0.5F * x);
  } else {
    return T(0.5) * x * erfc(x * T(-0.70710678118654752));
  }
}

/// Within 3e-4 and tanh's own error, given half of x. It takes half the instructions. The coefficients set the unit
/// of x and the result.
INLINE float rough_gelu(float half, float linear, float cubic) {
  return fmaf(half, rough_tanh(half * fmaf(half * half, cubic, linear)), half);
}

FUNCTION(gelu_tanh, T x) {
  const T y = x * (T(1.5957691216057308) + T(0.07135481627260025) * x * x);
  return gated(x, y, T(0.5) * x, T(0.5) * y);
}
FUNCTION(sign, T x) { return x > 0 ? T(1) : is_negative(x) ? T(-1) : x; }
FUNCTION(round, T x) { return rint(x); }
FUNCTION(reciprocal, T x) { return div(T(1), x); }
FUNCTION(softplus, T x) { return max(x, T(0)) + log1p(exp(-abs(x))); }
FUNCTION(relu, T x) { return max(x, T(0)); }
FUNCTION(prelu, T x, T slope) { return is_negative(x) ? mul(x, slope) : x; }
FUNCTION(leaky_relu, T x, T alpha) { return prelu(x, alpha); }
FUNCTION(elu, T x, T alpha) { return x < 0 ? alpha * expm1(x) : x; }
FUNCTION(clip, T x, T low, T high) { return min(max(x, low), high); }
FUNCTION(hard_sigmoid, T x, T alpha, T beta) { return clip(alpha * x + beta, T(0), T(1)); }
FUNCTION(logical_not, T x) { return !x; }
FUNCTION(bit_not, T x) { return T(~x); }
FUNCTION(is_nan, T x) { return x != x; }
FUNCTION(equal, T x, T y) { return x == y; }
FUNCTION(less, T x, T y) { return x < y; }
FUNCTION(less_or_equal, T x, T y) { return x <= y; }
FUNCTION(bit_and, T x, T y) { return T(x & y); }
FUNCTION(bit_or, T x, T y) { return T(x | y); }
FUNCTION(bit_xor, T x, T y) { return T(x ^ y); }
FUNCTION(shift_left, T x, T y) { return uint64(y) < 64 ? T(uint64(x) << y) : T(0); }
FUNCTION(shift_right, T x, T y) { return uint64(y) < 8 * sizeof(T) ? T(x >> y) : is_negative(x) ? T(-1) : T(0); }
FUNCTION(where, bool condition, T x, T y) { return condition ? x : y; }

/// `x` is already divided by the scale. The conversion instructions are slow, so the adders do the rounding.
FUNCTION(quantize, float x, float zero) {
  if constexpr (sizeof(T) == 1) {
    // Floats near 1.5 * 2^23 are 1 apart, and their bits rise with them.
    constexpr float kMagic = 12582912;
    return Saturating<T>{__float_as_int(fmaxf(x, -256) + kMagic) +
                         (int(zero) - Saturating<T>::kLowest - __float_as_int(kMagic))};
  } else {
    return convert<T>(rint(double(x)) + zero);
  }
}

/// Quantize takes a NaN to the zero point.
INLINE float zero_for_nan(float x) { return x == x ? x : 0; }

/// `quantize` to 8 bits in one instruction: a subnormal float's bits are its value in steps of 2^-149, or negative.
/// With an odd zero point, a tie goes the other way.
FUNCTION(quantize_quickly, float x, float zero) {
  return Saturating<T>{__float_as_int(__fmaf_rn(x, 0x1p-149F, __int_as_float(int(zero) - Saturating<T>::kLowest)))};
}

/// x / scale, rounded as a division would be but for the rarest cases, and for what saturates anyway.
INLINE float refined_steps(float x, float scale, float reciprocal) {
  const float rough = x * reciprocal;
  return fabsf(rough) < 512 ? fmaf(fmaf(-rough, scale, x), reciprocal, rough) : rough;
}

#undef FROM_LIBRARY
#undef FUNCTION

}  // namespace fn
