// Resizing on the host, from the tables of the Resize operator.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "base/shape.h"
#include "ops/resize.h"
#include "vision/blend.h"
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

/// Pillow rounds to bytes between the two passes. Its first is done on a few lines at a time, turned so that each
/// column of them is a row of bytes.
template <int kChannels>
Tensor resample_bytes(const Tensor& source, const Shape& shape, const ResizeAxis& down, const ResizeAxis& across) {
  const int64_t most_lines = std::min<int64_t>(32, source.shape()[0]);
  const int64_t column_bytes = most_lines * kChannels;
  const auto whole_weights = [](const ResizeAxis& table) {
    CountedVector<int32_t> weights;
    for (const double exact : table.exact_weights)
      weights.push_back(static_cast<int32_t>(std::round(exact * (1 << kBlendBits))));
    return weights;
  };
  const auto copy_pixels = [](const uint8_t* from, int64_t from_step, uint8_t* to, int64_t to_step, int64_t count) {
    for (; count > 0; --count, from += from_step, to += to_step) std::memcpy(to, from, kChannels);
  };
  const int64_t height = source.shape()[0];
  const int64_t width = source.shape()[1];
  const CountedVector<int32_t> weights = whole_weights(across);
  CountedVector<uint8_t> columns(width * column_bytes);
  CountedVector<uint8_t> blended(shape[1] * column_bytes);
  CountedVector<uint8_t> between(height * shape[1] * kChannels);
  for (int64_t top = 0; top < height; top += most_lines) {
    const int64_t lines = std::min(most_lines, height - top);
    for (int64_t y = 0; y < lines; ++y)
      copy_pixels(&source.values<uint8_t>()[(top + y) * width * kChannels], kChannels, &columns[y * kChannels],
                  column_bytes, width);
    blend_bytes(columns.data(), across.indices.data(), weights.data(), across.taps, blended.data(), shape[1],
                column_bytes);
    for (int64_t y = 0; y < lines; ++y)
      copy_pixels(&blended[y * kChannels], column_bytes, &between[(top + y) * shape[1] * kChannels], kChannels,
                  shape[1]);
  }
  Tensor result(DType::uint8, shape);
  blend_bytes(between.data(), down.indices.data(), whole_weights(down).data(), down.taps,
              result.values<uint8_t>().data(), shape[0], shape[1] * kChannels);
  return result;
}

template <class From, int kChannels>
Tensor resample_rows(const Tensor& source, int64_t width, const ResizeAxis& table) {
  const CountedVector<float> weights(table.exact_weights.begin(), table.exact_weights.end());
  Tensor result(DType::float32, {source.shape()[0], width, kChannels});
  float* to = result.values<float>().data();
  for (int64_t y = 0; y < source.shape()[0]; ++y) {
    const From* row = source.values<From>().data() + y * source.shape()[1] * kChannels;
    for (int64_t x = 0, tap = 0; x < width; ++x) {
      float sums[kChannels] = {};
      for (const int64_t end = tap + table.taps; tap < end; ++tap) {
        if (std::is_same_v<From, float> && weights[tap] == 0) continue;  // Zero times infinity would spread NaN.
#pragma GCC unroll 3
        for (int c = 0; c < kChannels; ++c) sums[c] += weights[tap] * row[table.indices[tap] * kChannels + c];
      }
#pragma GCC unroll 3
      for (int c = 0; c < kChannels; ++c) *to++ = sums[c];
    }
  }
  return result;
}

template <class To>
Tensor resample_columns(const Tensor& source, int64_t height, const ResizeAxis& table) {
  Tensor result(dtype_of<To>(), {height, source.shape()[1], source.shape()[2]});
  const int64_t length = result.size() / height;
  CountedVector<float> buffer(length);
  auto* sums = buffer.data();
  for (int64_t y = 0; y < height; ++y) {
    std::ranges::fill(buffer, 0);
    for (int64_t tap = y * table.taps; tap < (y + 1) * table.taps; ++tap) {
      const auto weight = static_cast<float>(table.exact_weights[tap]);
      if (weight == 0) continue;
      const float* from = source.values<float>().data() + table.indices[tap] * length;
#pragma omp simd
      for (int64_t i = 0; i < length; ++i) sums[i] += weight * from[i];
    }
    To* to = result.values<To>().data() + y * length;
#pragma omp simd
    for (int64_t i = 0; i < length; ++i) {
      to[i] = std::is_same_v<To, float>
                  ? static_cast<To>(sums[i])
                  : static_cast<To>(std::clamp(static_cast<int32_t>(2 * sums[i] + 1) >> 1, 0, 255));
    }
  }
  return result;
}

template <class Element>
Tensor resample_in_floats(const Tensor& source, const Shape& shape, const ResizeAxis& down, const ResizeAxis& across) {
  const auto rows = shape[2] == 1 ? resample_rows<Element, 1> : resample_rows<Element, 3>;
  return resample_columns<Element>(rows(source, shape[1], across), shape[0], down);
}

}  // namespace

Tensor resample(const Tensor& source, int64_t height, int64_t width, const ResizeOptions& options) {
  const Shape shape = {height, width, source.shape()[2]};
  check_picture_size({height, width, shape[2]});
  if (shape == source.shape()) return source;
  const auto tables = resize_tables(resampling_attributes(options), source.shape(), {}, ints_tensor(shape), {});
  if (source.dtype() == DType::float32) return resample_in_floats<float>(source, shape, tables[0], tables[1]);
  if (!options.antialias) return resample_in_floats<uint8_t>(source, shape, tables[0], tables[1]);
  return (shape[2] == 1 ? resample_bytes<1> : resample_bytes<3>)(source, shape, tables[0], tables[1]);
}

Tensor resize_picture(const Tensor& picture, int64_t height, int64_t width, const ResizeOptions& options) {
  picture_size(picture);
  return resample(picture, height, width, options);
}

}  // namespace ingot
