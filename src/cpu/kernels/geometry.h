// A window over channels-last pictures, as plain numbers.
#pragma once

#include <cstdint>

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
  /// Along a volume's depth. The batch then counts the slices of the result, and unless it is depthwise, the input
  /// channels are those of all the slices under the window.
  Axis z = {};

  bool is_volume() const { return z.kernel > 1; }
  /// The slice of the input under a tap of this image of the result, or -1 for padding.
  int64_t slice_under(int64_t image, int64_t tap) const {
    const int64_t slice = z.origin(image % z.output) + tap * z.dilation;
    return z.contains(slice) ? image / z.output * z.input + slice : -1;
  }

  int64_t taps() const { return y.kernel * x.kernel; }
  int64_t output_pixels() const { return batch * y.output * x.output; }
  bool is_pointwise() const { return y.is_identity() && x.is_identity() && !is_volume(); }
  bool is_depthwise() const { return groups > 1 && groups == input_channels && groups == output_channels; }
};

}  // namespace ingot::cpu
