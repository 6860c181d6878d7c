// What every part of the vision code needs to know about pictures.
#pragma once

#include <cstdint>

#include "ingot/vision.h"

namespace ingot {

struct PictureSize {
  int64_t height = 0;
  int64_t width = 0;
  int64_t channels = 0;

  int64_t pixels() const { return height * width; }
  int64_t row_bytes() const { return width * channels; }
};

/// Whether `path` is named like a file that `read_picture` reads.
bool has_picture_extension(const std::string& path);

/// Throws unless `picture` is one.
PictureSize picture_size(const Tensor& picture);
/// Throws if a picture of this size would be empty or past the `Limits`.
void check_picture_size(const PictureSize& size);
/// A black picture.
Tensor new_picture(const PictureSize& size);
/// `picture` itself if it has that many channels. Colour becomes grey with the weights of ITU-R BT.601.
Tensor with_channels(const Tensor& picture, int64_t channels);
/// As `PictureLayout::automatic` sees it.
bool has_channels_last(const Value& input);
/// The nearest byte; 0 for NaN.
inline uint8_t to_byte(double value) { return value > 0 ? static_cast<uint8_t>(value < 255 ? value + 0.5 : 255) : 0; }
/// A sample that runs from 0 to `largest`, as one from 0 to 255.
inline uint8_t scale_sample(uint64_t sample, uint64_t largest) {
  return static_cast<uint8_t>((sample * 255 + largest / 2) / largest);
}

/// Resizes a uint8 or float32 tensor [height, width, 1 or 3], and keeps its type.
Tensor resample(const Tensor& source, int64_t height, int64_t width, const ResizeOptions& options);

}  // namespace ingot
