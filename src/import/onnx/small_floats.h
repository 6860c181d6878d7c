// Floats of 8 bits or fewer. A graph holds their values in float32.
#pragma once

#include "import/common/algebra.h"

namespace ingot::onnx {

struct SmallFloat {
  /// What the codes beyond the numbers stand for.
  enum class Specials : uint8_t { none, nan_on_top, nan_for_negative_zero, infinity_and_nan };

  float decode(unsigned code) const;
  /// Rounds to nearest, ties to even. What is too large becomes the largest number, or else infinity or NaN.
  Value nearest(const Value& x, bool saturate) const;

  int exponent_bits, fraction_bits, bias;
  double largest;
  Specials specials;
};

}  // namespace ingot::onnx
