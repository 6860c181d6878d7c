// Transcendental functions, good to a few units in the last place over the whole range. Included once per target.
#if defined(INGOT_CPU_MATH_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef INGOT_CPU_MATH_INL
#undef INGOT_CPU_MATH_INL
#else
#define INGOT_CPU_MATH_INL
#endif

#include <numbers>

#include "cpu/kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ingot::cpu::HWY_NAMESPACE {

/// The coefficients start with the constant term.
template <class... Rest>
HWY_INLINE Floats polynomial(Floats x, float first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return splat(first);
  } else {
    return hn::MulAdd(polynomial(x, rest...), x, splat(first));
  }
}

/// Results that would be subnormal, and so slow to compute with, are 0.
HWY_INLINE Floats exp(Floats x) {
  constexpr float kSmallest = -87.3F;
  const Floats bounded = clamp(x, splat(kSmallest), splat(89.0F));
  // Adding 1.5 * 2^23 leaves the nearest integer in the low bits.
  const Floats magic = splat(12582912.0F);
  const Floats shifted = hn::MulAdd(bounded, splat(std::numbers::log2e_v<float>), magic);
  const Floats n = shifted - magic;
  // ln 2 in two parts, the first short enough for its product with n to be exact.
  const Floats r = hn::MulAdd(n, splat(2.12194440e-4F), hn::MulAdd(n, splat(-0.693359375F), bounded));
  // The polynomial with the least relative error, 1e-7, for |r| up to ln 2 / 2.
  const Floats series = polynomial(r, 1.0F, 0.999999707F, 0.499991495F, 0.166676362F, 0.0418979293F, 0.00829031463F);
#if HWY_TARGET == HWY_AVX3
  const Floats result{_mm512_scalef_ps(series.raw, n.raw)};
#else
  // In two factors, since 2^128 is not a float.
  const Int32s biased = hn::BitCast(kI32, shifted) - hn::BitCast(kI32, magic) + hn::Set(kI32, 254);
  const Int32s half = hn::ShiftRight<1>(biased);
  const Floats result =
      series * hn::BitCast(kF32, hn::ShiftLeft<23>(half)) * hn::BitCast(kF32, hn::ShiftLeft<23>(biased - half));
#endif
  return hn::IfThenZeroElse(x < splat(kSmallest), result);
}

HWY_INLINE Floats sigmoid(Floats x) { return splat(1) / (splat(1) + exp(hn::Neg(x))); }

HWY_INLINE Floats silu(Floats x) { return x / (splat(1) + exp(hn::Neg(x))); }

HWY_INLINE Floats tanh(Floats x) {
  const Floats decay = exp(hn::Abs(x) * splat(-2));
  const Floats far = hn::CopySign((splat(1) - decay) / (splat(1) + decay), x);
  const Floats near = x * polynomial(x * x, 1.0F, -1.0F / 3, 2.0F / 15, -17.0F / 315, 62.0F / 2835);
  return hn::IfThenElse(hn::Abs(x) < splat(0.25F), near, far);
}

/// exp(x) - 1.
HWY_INLINE Floats expm1(Floats x) {
  const Floats near = x * polynomial(x, 1.0F, 1.0F / 2, 1.0F / 6, 1.0F / 24, 1.0F / 120, 1.0F / 720);
  return hn::IfThenElse(hn::Abs(x) < splat(0.25F), near, exp(x) - splat(1));
}

/// 1 - erf(|x|), within 1.5e-7: Abramowitz and Stegun, formula 7.1.26.
HWY_INLINE Floats erf_tail(Floats x) {
  const Floats t = splat(1) / hn::MulAdd(hn::Abs(x), splat(0.3275911F), splat(1));
  return t * polynomial(t, 0.254829592F, -0.284496736F, 1.421413741F, -1.453152027F, 1.061405429F) *
         exp(hn::Neg(x) * x);
}

HWY_INLINE Floats erf(Floats x) {
  const Floats near = x * splat(2 * std::numbers::inv_sqrtpi_v<float>) *
                      polynomial(x * x, 1.0F, -1.0F / 3, 1.0F / 10, -1.0F / 42, 1.0F / 216, -1.0F / 1320);
  return hn::IfThenElse(hn::Abs(x) < splat(0.5F), near, hn::CopySign(splat(1) - erf_tail(x), x));
}

HWY_INLINE Floats gelu(Floats x) {
  const Floats tail = splat(0.5F) * erf_tail(x * splat(std::numbers::sqrt2_v<float> / 2));
  return x * hn::IfThenElse(x < splat(0), tail, splat(1) - tail);
}

HWY_INLINE Floats gelu_tanh(Floats x) {
  constexpr float kGain = 2 * std::numbers::sqrt2_v<float> * std::numbers::inv_sqrtpi_v<float>;
  return x / (splat(1) + exp(x * polynomial(x * x, -kGain, -kGain * 0.044715F)));
}

}  // namespace ingot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
