// The arithmetic of a `Requantization`, on one vector. Included once per target.
#if defined(INGOT_CPU_REQUANTIZE_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef INGOT_CPU_REQUANTIZE_INL
#undef INGOT_CPU_REQUANTIZE_INL
#else
#define INGOT_CPU_REQUANTIZE_INL
#endif

#include "cpu/kernels/integer.h"
#include "cpu/kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ingot::cpu::HWY_NAMESPACE {

/// The correctly rounded quotient. With a fused multiply-add, one correction of the product with the rounded reciprocal
/// gives it, in a fraction of the divider's time.
HWY_INLINE Floats divide(Floats x, Floats divisor, [[maybe_unused]] Floats reciprocal) {
#if HWY_NATIVE_FMA
  const Floats guess = x * reciprocal;
  return hn::MulAdd(hn::NegMulAdd(guess, divisor, x), reciprocal, guess);
#else
  return x / divisor;
#endif
}

HWY_INLINE Floats divide(Floats x, Reciprocal by) { return hn::MulAdd(x, splat(by.high), x * splat(by.low)); }

HWY_INLINE Floats mix(Floats steps, Floats codes, Mixture by) {
  return hn::MulAdd(steps, splat(by.product), hn::MulAdd(codes, splat(by.addend), splat(by.offset)));
}

HWY_INLINE Floats rounded(Floats x, const Rounding& how) {
  const Floats step = splat(how.step);
  return hn::Round(divide(clamp(x, splat(how.clamp.low), splat(how.clamp.high)), step, splat(how.reciprocal))) * step;
}

}  // namespace ingot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
