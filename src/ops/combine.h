#pragma once

#include <algorithm>
#include <cmath>
#include <type_traits>

#include "ingot/ops.h"

namespace ingot {

/// One step of a reduction; a mean sums. Integers wrap, and NaN is passed on.
template <class Wide>
Wide combine(Reduction kind, Wide total, Wide value) {
  if (kind == Reduction::max) return std::isnan(value) ? value : std::max(total, value);
  if (kind == Reduction::min) return std::isnan(value) ? value : std::min(total, value);
  using Wrapping = std::conditional_t<std::is_integral_v<Wide>, uint64_t, Wide>;
  const auto a = static_cast<Wrapping>(total);
  const auto b = static_cast<Wrapping>(value);
  return static_cast<Wide>(kind == Reduction::product ? a * b : a + b);
}

}  // namespace ingot
