// Labelled boxes and heat maps.
#include <algorithm>
#include <array>
#include <cmath>

#include "base/error.h"
#include "graph/op.h"
#include "vision/font.h"
#include "vision/picture.h"

namespace ingot {
namespace {

using Rgb = std::array<uint8_t, 3>;

/// Pixels [left, right) by [top, bottom).
struct Rectangle {
  int64_t left, top, right, bottom;
};

/// All are light enough for black lettering.
Rgb label_colour(int64_t label) {
  constexpr std::array<Rgb, 8> kColours = {{{255, 214, 10},
                                            {60, 230, 90},
                                            {70, 200, 255},
                                            {255, 120, 110},
                                            {225, 150, 255},
                                            {255, 165, 50},
                                            {90, 240, 215},
                                            {240, 240, 240}}};
  return kColours[static_cast<uint64_t>(label) % kColours.size()];
}

/// A colour copy of a picture to draw on. Whatever falls outside it is dropped.
class Canvas {
 public:
  explicit Canvas(const Tensor& picture)
      : picture_(with_channels(picture, 3).clone()),
        size_(picture_size(picture_)),
        zoom_(1 + std::min(size_.height, size_.width) / 600) {}

  const Tensor& picture() const { return picture_; }

  void outline(const Box& box) {
    const auto [left, top, right, bottom] = pixels_of(box);
    const int64_t line = 2 * zoom_;
    const Rgb colour = label_colour(box.label);
    fill({left, top, right, std::min(top + line, bottom)}, colour);
    fill({left, std::max(bottom - line, top), right, bottom}, colour);
    fill({left, top, std::min(left + line, right), bottom}, colour);
    fill({std::max(right - line, left), top, right, bottom}, colour);
  }

  /// Above the box, moved as far as it must be to stay in the picture.
  void caption(const Box& box, std::string text) {
    std::erase_if(text, [](char byte) { return (byte & 0xC0) == 0x80; });  // One glyph for each UTF-8 character.
    const Rectangle edges = pixels_of(box);
    const int64_t width = (std::ssize(text) * kGlyphWidth + 3) * zoom_;
    const int64_t height = (kGlyphHeight + 3) * zoom_;
    const int64_t left = std::max<int64_t>(std::min(edges.left, size_.width - width), 0);
    const int64_t top = std::max<int64_t>(edges.top - height, 0);
    fill({left, top, left + width, top + height}, label_colour(box.label));
    for (int64_t i = 0; i < std::ssize(text); ++i)
      glyph(text[i], left + (2 + i * kGlyphWidth) * zoom_, top + 2 * zoom_);
  }

 private:
  Rectangle pixels_of(const Box& box) const {
    const auto pixel = [](float fraction, int64_t side) {
      return std::llround(std::fmin(std::fmax(fraction, 0.0), 1.0) * static_cast<double>(side));
    };
    return {pixel(box.left, size_.width), pixel(box.top, size_.height), pixel(box.right, size_.width),
            pixel(box.bottom, size_.height)};
  }

  void fill(const Rectangle& area, const Rgb& colour) {
    uint8_t* pixels = picture_.values<uint8_t>().data();
    for (int64_t y = area.top; y < std::min(area.bottom, size_.height); ++y) {
      for (int64_t x = area.left; x < std::min(area.right, size_.width); ++x) {
        std::copy(colour.begin(), colour.end(), pixels + y * size_.row_bytes() + x * 3);
      }
    }
  }

  void glyph(char character, int64_t left, int64_t top) {
    for (int y = 0; y < kGlyphHeight; ++y) {
      for (int x = 0; x < kGlyphWidth; ++x) {
        if (!glyph_ink(character, x, y)) continue;
        fill({left + x * zoom_, top + y * zoom_, left + (x + 1) * zoom_, top + (y + 1) * zoom_}, {0, 0, 0});
      }
    }
  }

  Tensor picture_;
  PictureSize size_;
  int64_t zoom_;  ///< Lines and letters grow with the picture.
};

/// Channel `c` of the jet scale at `level`, from 0 to 1: red, green and blue peak at 3/4, 1/2 and 1/4.
float jet(float level, int c) {
  return 255 * std::clamp(1.5F - std::abs(4 * level - static_cast<float>(3 - c)), 0.0F, 1.0F);
}

/// Float32 [height, width, 1].
Tensor as_single_plane(const Tensor& map) {
  Shape shape = map.shape();
  while (shape.size() > 2 && shape.front() == 1) shape.erase(shape.begin());
  while (shape.size() > 2 && shape.back() == 1) shape.pop_back();
  INGOT_CHECK(shape.size() == 2 && map.size() > 0, invalid_argument,
              "a heat map has one value per pixel, which does not fit the shape {}", to_string(map.shape()));
  return map.cast(DType::float32).reshaped({shape[0], shape[1], 1});
}

}  // namespace

Tensor draw_boxes(const Tensor& picture, const std::vector<Box>& boxes, const std::vector<std::string>& labels) {
  Canvas canvas(picture);
  for (const Box& box : boxes) canvas.outline(box);
  // Captions lie over every outline, and the first box's over the others.
  for (size_t i = boxes.size(); i-- > 0;) {
    const Box& box = boxes[i];
    const bool named = box.label >= 0 && box.label < std::ssize(labels);
    canvas.caption(box, fmt::format("{} {:.2f}", named ? labels[box.label] : std::to_string(box.label), box.score));
  }
  return canvas.picture();
}

Tensor draw_classes(const Tensor& picture, const Tensor& classes, float opacity) {
  const Shape& shape = classes.shape();
  INGOT_CHECK((shape.size() == 2 || shape.size() == 3) && classes.size() > 0, invalid_argument,
              "classes are [height, width] or [classes, height, width], not {}", to_string(shape));
  INGOT_CHECK(opacity >= 0 && opacity <= 1, invalid_argument, "the opacity is {}, not between 0 and 1", opacity);
  const Tensor best = shape.size() == 3 ? evaluate(Op::ArgMax, {classes})[0] : classes.cast(DType::int64);
  Tensor result = with_channels(picture, 3).clone();
  const PictureSize size = picture_size(result);
  uint8_t* sample = result.values<uint8_t>().data();
  for (int64_t y = 0; y < size.height; ++y) {
    const int64_t* row =
        best.values<int64_t>().data() + (2 * y + 1) * best.shape()[0] / (2 * size.height) * shape.back();
    for (int64_t x = 0; x < size.width; ++x, sample += 3) {
      const int64_t label = row[(2 * x + 1) * shape.back() / (2 * size.width)];
      for (int c = 0; label != 0 && c < 3; ++c)
        sample[c] = to_byte(std::lerp(sample[c], label_colour(label)[c], opacity));
    }
  }
  return result;
}

Tensor draw_heat_map(const Tensor& picture, const Tensor& map, const HeatMapOptions& options) {
  INGOT_CHECK(options.low < options.high, invalid_argument, "a heat map's range cannot run from {} to {}", options.low,
              options.high);
  INGOT_CHECK(options.opacity >= 0 && options.opacity <= 1, invalid_argument,
              "a heat map's opacity is {}, not between 0 and 1", options.opacity);
  Tensor result = with_channels(picture, 3).clone();
  const PictureSize size = picture_size(result);
  const Tensor stretched = resample(as_single_plane(map), size.height, size.width, {});
  uint8_t* sample = result.values<uint8_t>().data();
  for (const float value : stretched.values<float>()) {
    const float level = std::fmin(std::fmax((value - options.low) / (options.high - options.low), 0.0F), 1.0F);
    for (int c = 0; c < 3; ++c, ++sample)
      *sample = to_byte(std::lerp(static_cast<float>(*sample), jet(level, c), options.opacity));
  }
  return result;
}

}  // namespace ingot
