// A two-dimensional window over channels-last pictures, as plain numbers for kernels.
#pragma once

#include <cstdint>

#include "plan/schedule.h"

namespace ingot::cpu {

struct Axis {
  int64_t input = 1, output = 1, kernel = 1, stride = 1, dilation = 1, pad_begin = 0, pad_end = 0;

  /// Where tap 0 of an output lies.
  int64_t origin(int64_t index) const { return index * stride - pad_begin; }
  int64_t extent() const { return (kernel - 1) * dilation + 1; }
  bool contains(int64_t position) const { return position >= 0 && position < input; }
  bool is_identity() const { return kernel == 1 && stride == 1 && pad_begin == 0 && input == output; }
};

struct Geometry {
  int64_t batch = 1;
  Axis y, x;
  int64_t input_channels = 0;
  int64_t output_channels = 0;
  int64_t groups = 1;

  int64_t taps() const { return y.kernel * x.kernel; }
  int64_t output_pixels() const { return batch * y.output * x.output; }
  bool is_pointwise() const { return y.is_identity() && x.is_identity(); }
  bool is_depthwise() const { return groups > 1 && groups == input_channels && groups == output_channels; }
};

/// Whether the layer is a two-dimensional, channels-last convolution or Pool.
bool has_planar_window(const Layer& layer);
/// Whether it multiplies by constant weights: such a convolution, or a matrix product with a constant matrix.
bool has_constant_weights(const Layer& layer);
/// For either. A matrix product is a pointwise convolution over one row of pixels.
Geometry geometry_of(const Schedule& schedule, const Layer& layer);

}  // namespace ingot::cpu
