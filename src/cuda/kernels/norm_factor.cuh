// What a norm multiplies a row by. NORM is 1 if it centres, and 2 if not.
#pragma once

/// From the sums of a row's elements and of their squares.
INLINE float norm_factor(float sum, float squares, float depth_share, float epsilon) {
  const float square = squares * depth_share;
  const float mean = NORM == 1 ? sum * depth_share : 0;
  // A smaller spread is lost in the rounding of the elements, and dividing by it would only magnify that.
  const float variance = fmaxf(square - mean * mean, 0x1p-20F * square);
  return rsqrtf(variance + epsilon);
}
