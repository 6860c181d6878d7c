// Resizing on the host, from the tables of the Resize operator.
#include <algorithm>

#include "base/shape.h"
#include "ops/resize.h"
#include "vision/picture.h"

namespace ingot {
namespace {

/// With antialiasing these are Pillow's conventions, and without it OpenCV's.
Attributes resampling_attributes(const ResizeOptions& options) {
  const bool nearest = options.interpolation == Interpolation::nearest;
  const int64_t antialias = options.antialias && !nearest ? 1 : 0;
  const char* smooth_mode = options.interpolation == Interpolation::cubic ? "cubic" : "linear";
  return {{"mode", nearest ? "nearest" : smooth_mode},
          {"coordinates", "half_pixel"},
          {"rounding", "round_prefer_ceil"},
          {"cubic_a", options.antialias ? -0.5 : -0.75},
          {"exclude_outside", antialias},
          {"antialias", antialias},
          {"extrapolation", 0.0}};
}

/// Calls `add(input, weight)` for each input sample that goes into sample `output`.
template <class Add>
void for_each_tap(const ResizeAxis& axis, int64_t output, Add&& add) {
  if (axis.identity) return add(output, 1.0F);
  for (int64_t tap = output * axis.taps; tap < (output + 1) * axis.taps; ++tap) {
    if (axis.weights[tap] != 0) add(axis.indices[tap], axis.weights[tap]);
  }
}

template <class T>
void resample_rows(const Tensor& source, const std::vector<ResizeAxis>& axes, Tensor& result) {
  const int64_t channels = source.shape()[2];
  std::vector<float> row(source.shape()[1] * channels);
  const T* from = source.values<T>().data();
  T* to = result.values<T>().data();
  for (int64_t y = 0; y < result.shape()[0]; ++y) {
    std::fill(row.begin(), row.end(), 0.0F);
    for_each_tap(axes[0], y, [&](int64_t input, float weight) {
      const T* line = from + input * row.size();
      for (size_t i = 0; i < row.size(); ++i) row[i] += weight * line[i];
    });
    for (int64_t x = 0; x < result.shape()[1]; ++x) {
      for (int64_t c = 0; c < channels; ++c) {
        float sum = 0;
        for_each_tap(axes[1], x, [&](int64_t input, float weight) { sum += weight * row[input * channels + c]; });
        *to++ = std::is_same_v<T, float> ? static_cast<T>(sum) : to_byte(sum);
      }
    }
  }
}

}  // namespace

Tensor resample(const Tensor& source, int64_t height, int64_t width, const ResizeOptions& options) {
  const Shape shape = {height, width, source.shape()[2]};
  check_picture_size({height, width, shape[2]});
  if (shape == source.shape()) return source;
  const auto axes = resize_tables(resampling_attributes(options), source.shape(), {}, ints_tensor(shape), {});
  Tensor result(source.dtype(), shape);
  if (source.dtype() == DType::uint8) {
    resample_rows<uint8_t>(source, axes, result);
  } else {
    resample_rows<float>(source, axes, result);
  }
  return result;
}

Tensor resize_picture(const Tensor& picture, int64_t height, int64_t width, const ResizeOptions& options) {
  picture_size(picture);
  return resample(picture, height, width, options);
}

}  // namespace ingot
