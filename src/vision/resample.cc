// Resizing on the host, from the tables of the Resize operator.
#include <algorithm>
#include <cmath>
#include <utility>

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
  return {{attr::mode, nearest ? "nearest" : smooth_mode},
          {attr::coordinates, "half_pixel"},
          {attr::rounding, "round_prefer_ceil"},
          {attr::cubic_a, options.antialias ? -0.5 : -0.75},
          {attr::exclude_outside, antialias},
          {attr::antialias, antialias},
          {attr::extrapolation, 0.0}};
}

/// Resizes `axis` of `source`, and leaves the other two as they are.
template <class From, class To>
Tensor resample_axis(const Tensor& source, int axis, int64_t outputs, const ResizeAxis& table) {
  CountedVector<double> weights = table.exact_weights;
  if constexpr (std::is_same_v<To, uint8_t>) {
    // With Pillow's 22-bit weights the sums are exact, and round to the bytes that it gives.
    for (double& weight : weights) weight = std::round(weight * 0x1p22) / 0x1p22;
  }
  Shape shape = source.shape();
  const int64_t inputs = std::exchange(shape[axis], outputs);
  Tensor result(dtype_of<To>(), shape);
  CountedVector<double> sums(element_count(shape, axis + 1, 3));
  To* to = result.values<To>().data();
  for (int64_t line = 0, lines = element_count(shape, 0, axis); line < lines; ++line) {
    const From* start = source.values<From>().data() + line * inputs * sums.size();
    for (int64_t output = 0; output < outputs; ++output) {
      std::fill(sums.begin(), sums.end(), 0);
      for (int64_t tap = output * table.taps; tap < (output + 1) * table.taps; ++tap) {
        if (weights[tap] == 0) continue;  // Zero times infinity would spread NaN.
        const From* from = start + table.indices[tap] * sums.size();
        for (size_t i = 0; i < sums.size(); ++i) sums[i] += weights[tap] * from[i];
      }
      for (const double sum : sums) *to++ = std::is_same_v<To, float> ? static_cast<To>(sum) : to_byte(sum);
    }
  }
  return result;
}

}  // namespace

Tensor resample(const Tensor& source, int64_t height, int64_t width, const ResizeOptions& options) {
  const Shape shape = {height, width, source.shape()[2]};
  check_picture_size({height, width, shape[2]});
  if (shape == source.shape()) return source;
  const auto tables = resize_tables(resampling_attributes(options), source.shape(), {}, ints_tensor(shape), {});
  if (source.dtype() == DType::float32) {
    return resample_axis<float, float>(resample_axis<float, float>(source, 1, width, tables[1]), 0, height, tables[0]);
  }
  // Pillow rounds to bytes between the two passes, and OpenCV does not.
  if (options.antialias) {
    return resample_axis<uint8_t, uint8_t>(resample_axis<uint8_t, uint8_t>(source, 1, width, tables[1]), 0, height,
                                           tables[0]);
  }
  return resample_axis<float, uint8_t>(resample_axis<uint8_t, float>(source, 1, width, tables[1]), 0, height,
                                       tables[0]);
}

Tensor resize_picture(const Tensor& picture, int64_t height, int64_t width, const ResizeOptions& options) {
  picture_size(picture);
  return resample(picture, height, width, options);
}

}  // namespace ingot
