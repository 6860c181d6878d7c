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

/// With Pillow's 22-bit weights, sums of bytes are exact and round to the bytes that it gives.
template <class From, class To>
struct Sums {
  static constexpr bool kExact = std::is_same_v<From, uint8_t> && std::is_same_v<To, uint8_t>;
  using Sum = std::conditional_t<kExact, int32_t, float>;

  static Sum weight(double exact) { return static_cast<Sum>(kExact ? std::round(exact * 0x1p22) : exact); }
  static To finish(Sum sum) {
    if constexpr (kExact) return static_cast<To>(std::clamp((sum + (1 << 21)) >> 22, 0, 255));
    if constexpr (std::is_same_v<To, uint8_t>)
      return static_cast<To>(std::clamp(static_cast<int32_t>(2 * sum + 1) >> 1, 0, 255));
    return static_cast<To>(sum);
  }
};

template <class From, class To, int kChannels>
Tensor resample_rows(const Tensor& source, int64_t width, const ResizeAxis& table) {
  using Rule = Sums<From, To>;
  CountedVector<typename Rule::Sum> weights(table.exact_weights.size());
  std::ranges::transform(table.exact_weights, weights.begin(), Rule::weight);
  Tensor result(dtype_of<To>(), {source.shape()[0], width, kChannels});
  To* to = result.values<To>().data();
  for (int64_t y = 0; y < source.shape()[0]; ++y) {
    const From* row = source.values<From>().data() + y * source.shape()[1] * kChannels;
    for (int64_t x = 0, tap = 0; x < width; ++x) {
      typename Rule::Sum sums[kChannels] = {};
      for (const int64_t end = tap + table.taps; tap < end; ++tap) {
        if (std::is_same_v<From, float> && weights[tap] == 0) continue;  // Zero times infinity would spread NaN.
#pragma GCC unroll 3
        for (int c = 0; c < kChannels; ++c) sums[c] += weights[tap] * row[table.indices[tap] * kChannels + c];
      }
#pragma GCC unroll 3
      for (int c = 0; c < kChannels; ++c) *to++ = Rule::finish(sums[c]);
    }
  }
  return result;
}

template <class From, class To>
Tensor resample_columns(const Tensor& source, int64_t height, const ResizeAxis& table) {
  using Rule = Sums<From, To>;
  Tensor result(dtype_of<To>(), {height, source.shape()[1], source.shape()[2]});
  const int64_t length = result.size() / height;
  CountedVector<typename Rule::Sum> buffer(length);
  auto* sums = buffer.data();
  for (int64_t y = 0; y < height; ++y) {
    std::ranges::fill(buffer, 0);
    for (int64_t tap = y * table.taps; tap < (y + 1) * table.taps; ++tap) {
      const auto weight = Rule::weight(table.exact_weights[tap]);
      if (weight == 0) continue;
      const From* from = source.values<From>().data() + table.indices[tap] * length;
#pragma omp simd
      for (int64_t i = 0; i < length; ++i) sums[i] += weight * from[i];
    }
    To* to = result.values<To>().data() + y * length;
#pragma omp simd
    for (int64_t i = 0; i < length; ++i) to[i] = Rule::finish(sums[i]);
  }
  return result;
}

template <class Element, class Between>
Tensor resample_both(const Tensor& source, const Shape& shape, const ResizeAxis& down, const ResizeAxis& across) {
  const auto rows = shape[2] == 1 ? resample_rows<Element, Between, 1> : resample_rows<Element, Between, 3>;
  return resample_columns<Between, Element>(rows(source, shape[1], across), shape[0], down);
}

}  // namespace

Tensor resample(const Tensor& source, int64_t height, int64_t width, const ResizeOptions& options) {
  const Shape shape = {height, width, source.shape()[2]};
  check_picture_size({height, width, shape[2]});
  if (shape == source.shape()) return source;
  const auto tables = resize_tables(resampling_attributes(options), source.shape(), {}, ints_tensor(shape), {});
  if (source.dtype() == DType::float32) return resample_both<float, float>(source, shape, tables[0], tables[1]);
  // Pillow rounds to bytes between the two passes, and OpenCV does not.
  return (options.antialias ? resample_both<uint8_t, uint8_t> : resample_both<uint8_t, float>)(source, shape, tables[0],
                                                                                               tables[1]);
}

Tensor resize_picture(const Tensor& picture, int64_t height, int64_t width, const ResizeOptions& options) {
  picture_size(picture);
  return resample(picture, height, width, options);
}

}  // namespace ingot
