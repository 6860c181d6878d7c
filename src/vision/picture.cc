#include "vision/picture.h"

#include <algorithm>

#include "base/error.h"
#include "base/shape.h"
#include "ingot/library.h"

namespace ingot {

PictureSize picture_size(const Tensor& picture) {
  const Shape& shape = picture.shape();
  INGOT_CHECK(
      picture.dtype() == DType::uint8 && shape.size() == 3 && (shape[2] == 1 || shape[2] == 3) && picture.size() > 0,
      invalid_argument, "a picture is uint8[height, width, 1 or 3], not {}{}", to_string(picture.dtype()),
      to_string(shape));
  return {shape[0], shape[1], shape[2]};
}

void check_picture_size(const PictureSize& size) {
  INGOT_CHECK(size.height > 0 && size.width > 0, invalid_argument, "a picture cannot be {} pixels wide and {} high",
              size.width, size.height);
  const int64_t limit = limits().picture_pixels;
  INGOT_CHECK(size.height <= limit / size.width, limit_exceeded,
              "a picture {} pixels wide and {} high is past the limit of {} pixels", size.width, size.height, limit);
}

Tensor new_picture(const PictureSize& size) {
  check_picture_size(size);
  return {DType::uint8, {size.height, size.width, size.channels}};
}

Tensor with_channels(const Tensor& picture, int64_t channels) {
  const PictureSize size = picture_size(picture);
  if (size.channels == channels) return picture;
  Tensor result = new_picture({size.height, size.width, channels});
  const uint8_t* from = picture.values<uint8_t>().data();
  uint8_t* to = result.values<uint8_t>().data();
  for (int64_t i = 0; i < size.pixels(); ++i) {
    if (channels == 3) {
      std::fill_n(to + 3 * i, 3, from[i]);
    } else {
      to[i] = static_cast<uint8_t>((299 * from[3 * i] + 587 * from[3 * i + 1] + 114 * from[3 * i + 2] + 500) / 1000);
    }
  }
  return result;
}

Tensor crop_picture(const Tensor& picture, int64_t top, int64_t left, int64_t height, int64_t width) {
  const PictureSize size = picture_size(picture);
  INGOT_CHECK(top >= 0 && left >= 0 && height <= size.height - top && width <= size.width - left, invalid_argument,
              "{} rows from row {} and {} columns from column {} do not lie inside a picture of shape {}", height, top,
              width, left, to_string(picture.shape()));
  Tensor result = new_picture({height, width, size.channels});
  const uint8_t* corner = picture.values<uint8_t>().data() + top * size.row_bytes() + left * size.channels;
  const int64_t row_bytes = width * size.channels;
  for (int64_t y = 0; y < height; ++y) {
    std::copy_n(corner + y * size.row_bytes(), row_bytes, result.values<uint8_t>().data() + y * row_bytes);
  }
  return result;
}

}  // namespace ingot
