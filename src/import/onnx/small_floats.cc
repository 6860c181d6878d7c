#include "import/onnx/small_floats.h"

#include <cmath>

namespace ingot::onnx {

float SmallFloat::decode(unsigned code) const {
  const unsigned sign = 1U << (exponent_bits + fraction_bits);
  if (specials == Specials::nan_for_negative_zero && code == sign) return NAN;
  const int exponent = static_cast<int>((code & (sign - 1)) >> fraction_bits);
  const unsigned fraction = code & ((1U << fraction_bits) - 1);
  double size =
      std::ldexp(fraction + (exponent > 0 ? 1U << fraction_bits : 0), std::max(exponent, 1) - bias - fraction_bits);
  if (size > largest) size = specials == Specials::infinity_and_nan && fraction == 0 ? INFINITY : NAN;
  return static_cast<float>(code & sign ? -size : size);
}

Value SmallFloat::nearest(const Value& x, bool saturate) const {
  constexpr double kExponentField = 0x7F800000;
  const Value bits = add_op(Op::BitCast, {x}, {{attr::to, "int32"}});
  const Value power = add_op(Op::BitCast, {with_scalar(Op::And, bits, kExponentField)}, {{attr::to, "float32"}});
  const Value step = clip(power, std::ldexp(1, 1 - bias), 2 * largest) * std::ldexp(1, -fraction_bits);
  const Value rounded = add_op(Op::Round, {x / step}) * step;
  if (specials == Specials::none)
    return algebra::where(add_op(Op::IsNaN, {x}), scalar_like(x, 0), clip(rounded, -largest, largest));
  if (saturate) return clip(rounded, -largest, largest);
  const Value beyond = rounded * (specials == Specials::infinity_and_nan ? INFINITY : NAN);
  return algebra::where(with_scalar(Op::LessOrEqual, algebra::magnitude(rounded), largest), rounded, beyond);
}

}  // namespace ingot::onnx
