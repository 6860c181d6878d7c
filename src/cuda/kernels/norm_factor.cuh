// What a norm multiplies a row by.
#pragma once

/// From the sums of a row's elements and of their squares. The first is 0 for a norm that does not centre.
INLINE float norm_factor(float sum, float squares, float depth_share, float epsilon) {
  const float square = squares * depth_share;
  const float mean = sum * depth_share;
  // A smaller spread is lost in the rounding of the elements, and dividing by it would only magnify that.
  const float variance = fmaxf(square - mean * mean, 0x1p-20F * square);
  return rsqrtf(variance + epsilon);
}
