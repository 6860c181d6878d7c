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

/// exp(x) as `series` * 2^`n`. The low bits of `biased` are n + 127.
struct ExpParts {
  Floats series, n, biased;

  /// For n from -126 to 128, where it is infinite.
  HWY_INLINE Floats product() const {
#if HWY_TARGET == HWY_AVX3
    return Floats{_mm512_scalef_ps(series.raw, n.raw)};
#else
    return series * hn::BitCast(kF32, hn::ShiftLeft<23>(hn::BitCast(kI32, biased)));
#endif
  }
};

HWY_INLINE ExpParts exp_parts(Floats x) {
  // Adding 1.5 * 2^23 leaves the nearest integer in the low bits.
  const Floats magic = splat(12582912.0F + 127);
  const Floats biased = hn::MulAdd(x, splat(std::numbers::log2e_v<float>), magic);
  const Floats n = biased - magic;
  // ln 2 in two parts, the first short enough for its product with n to be exact.
  const Floats r = hn::MulAdd(n, splat(2.12194440e-4F), hn::MulAdd(n, splat(-0.693359375F), x));
  // The polynomial with the least relative error, 1e-7, for |r| up to ln 2 / 2.
  return {polynomial(r, 1.0F, 0.999999707F, 0.499991495F, 0.166676362F, 0.0418979293F, 0.00829031463F), n, biased};
}

/// Below this, exp would be subnormal and so slow to compute with. It is 0 instead.
inline constexpr float kLeastPower = -87.3F;

HWY_INLINE Floats exp_of_nonpositive(Floats x) {
  return hn::IfThenZeroElse(x < splat(kLeastPower), exp_parts(at_least(x, splat(kLeastPower))).product());
}

HWY_INLINE Floats exp(Floats x) {
  ExpParts parts = exp_parts(clamp(x, splat(kLeastPower), splat(89.0F)));
#if HWY_TARGET != HWY_AVX3
  // 2^128 is not a float, so the series takes one factor of 2 from every positive n.
  const Floats moved = hn::IfThenElseZero(parts.n > splat(0), splat(1));
  parts.series = hn::MulAdd(parts.series, moved, parts.series);
  parts.biased = parts.biased - moved;
#endif
  return hn::IfThenZeroElse(x < splat(kLeastPower), parts.product());
}

/// 2^(x - `shrink`), or 0 where that would be subnormal. `shrink` is whole, and the result must be finite. `series`
/// gives 2^f for f from -0.5 to 0.5.
HWY_INLINE Floats power_of_two(Floats x, float shrink, const auto& series) {
  const Floats magic = splat(12582912.0F + 127 - shrink);
  const Floats bounded = at_least(x, splat(shrink - 127));
  const Floats biased = bounded + magic;
  return series(bounded - (biased - magic)) * hn::BitCast(kF32, hn::ShiftLeft<23>(hn::BitCast(kI32, biased)));
}
/// With the least relative error, 1e-7.
HWY_INLINE Floats power_of_two(Floats x, float shrink = 0) {
  return power_of_two(x, shrink, [](Floats f) HWY_ATTR {
    return polynomial(f, 1.0F, 0.693146978F, 0.24022242F, 0.0555073376F, 0.00967151798F, 0.00132647423F);
  });
}

/// 1 + exp(x). It may overflow a little early, where its reciprocal is subnormal.
HWY_INLINE Floats one_plus_exp(Floats x) { return splat(1) + exp_parts(clamp(x, splat(-30), splat(89.0F))).product(); }

HWY_INLINE Floats sigmoid(Floats x) { return splat(1) / one_plus_exp(hn::Neg(x)); }
HWY_INLINE Floats silu(Floats x) { return x / one_plus_exp(hn::Neg(x)); }

/// The ratio of polynomials with the least relative error up to 9, where it has reached 1. With rounding that
/// is 3.3e-7.
HWY_INLINE Floats tanh(Floats x) {
  const Floats bounded = clamp(x, splat(-9.1F), splat(9.1F));
  const Floats square = bounded * bounded;
  const Floats ratio = bounded *
                       polynomial(square, 1.0F, 0.133839801F, 0.00349899638F, 2.06612676e-05F, 1.34198297e-08F) /
                       polynomial(square, 1.0F, 0.46717301F, 0.0258902069F, 0.000329103874F, 7.80473215e-07F);
  return clamp(ratio, splat(-1), splat(1));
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
         exp_of_nonpositive(hn::Neg(x) * x);
}

HWY_INLINE Floats erf(Floats x) {
  const Floats near = x * splat(2 * std::numbers::inv_sqrtpi_v<float>) *
                      polynomial(x * x, 1.0F, -1.0F / 3, 1.0F / 10, -1.0F / 42, 1.0F / 216, -1.0F / 1320);
  return hn::IfThenElse(hn::Abs(x) < splat(0.5F), near, hn::CopySign(splat(1) - erf_tail(x), x));
}

/// The polynomial is fitted to the logarithm of the normal distribution's tail, which it gives within 5e-8, and within
/// a thousandth of itself up to 5. Its even and odd terms do not wait for each other.
HWY_INLINE Floats log_of_normal_tail(Floats x) {
  const Floats t = at_most(hn::Abs(x), splat(14));
  const Floats even = polynomial(t * t, -1.0F, -0.459168255F, 0.00729591632F, -0.000102255923F, -1.27925057e-06F);
  const Floats odd = polynomial(t * t, -1.15110874F, -0.0526397899F, -0.000329268281F, 2.11021543e-05F);
  return hn::MulAdd(t, odd, even);
}

HWY_INLINE Floats gelu(Floats x, Floats log_of_tail) {
  const Floats tail = power_of_two(log_of_tail);
  return x * hn::IfThenElse(x < splat(0), tail, splat(1) - tail);
}

HWY_INLINE Floats gelu(Floats x) { return gelu(x, log_of_normal_tail(x)); }

HWY_INLINE Floats gelu_tanh(Floats x) {
  constexpr float kGain = 2 * std::numbers::sqrt2_v<float> * std::numbers::inv_sqrtpi_v<float>;
  return x / one_plus_exp(x * polynomial(x * x, -kGain, -kGain * 0.044715F));
}

}  // namespace ingot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
