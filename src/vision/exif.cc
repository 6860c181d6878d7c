// The one piece of EXIF data that changes what a picture shows: its orientation.
#include <algorithm>

#include "ingot/error.h"
#include "vision/codecs.h"

namespace ingot {
namespace {

constexpr uint32_t kUpright = 1;

uint32_t exif_orientation(PictureBytes exif) {
  constexpr uint32_t kOrientationTag = 0x0112;
  constexpr uint32_t kLongType = 4;
  constexpr size_t kEntryBytes = 12;  // Tag, type, count and value.
  if (exif.empty()) return kUpright;
  const auto field = [&](size_t offset, int size) { return read_field(exif, offset, size, exif[0] == 'M'); };
  try {
    const size_t directory = field(4, 4);
    for (size_t i = 0, entries = field(directory, 2); i < entries; ++i) {
      const size_t entry = directory + 2 + i * kEntryBytes;
      if (field(entry, 2) == kOrientationTag) return field(entry + 8, field(entry + 2, 2) == kLongType ? 4 : 2);
    }
    return kUpright;
  } catch (const Error&) {
    return kUpright;  // Viewers, too, show a picture with damaged EXIF data as it is stored.
  }
}

}  // namespace

Tensor turn_upright(const Tensor& picture, PictureBytes exif) { return turn_upright(picture, exif_orientation(exif)); }

Tensor turn_upright(const Tensor& picture, uint32_t orientation) {
  if (orientation <= kUpright || orientation > 8) return picture;
  // Each orientation mirrors the stored picture's axes, or not, and from 5 up then swaps them.
  const bool mirror_columns = orientation == 2 || orientation == 3 || orientation >= 7;
  const bool mirror_rows = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  const bool swap_axes = orientation >= 5;

  const auto [height, width, channels] = picture_size(picture);
  Tensor result = new_picture({swap_axes ? width : height, swap_axes ? height : width, channels});
  const uint8_t* from = picture.values<uint8_t>().data();
  uint8_t* to = result.values<uint8_t>().data();
  for (int64_t y = 0; y < height; ++y) {
    const int64_t row = mirror_rows ? height - 1 - y : y;
    for (int64_t x = 0; x < width; ++x, from += channels) {
      const int64_t column = mirror_columns ? width - 1 - x : x;
      std::copy_n(from, channels, to + (swap_axes ? column * height + row : row * width + column) * channels);
    }
  }
  return result;
}

}  // namespace ingot
