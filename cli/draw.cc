#include "draw.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <filesystem>

#include "parse.h"
#include "results.h"
#include "terminal.h"

namespace ingot::cli {
namespace {

/// The shape of a picture or a batch of them, with four axes.
Shape with_batch_axis(Shape shape) {
  shape.insert(shape.begin(), 4 - shape.size(), 1);
  return shape;
}

/// The height and width of each input that is a picture, whether it came as one or as an array.
std::vector<Shape> picture_sizes(const Feed& feed, PictureLayout layout) {
  std::vector<Shape> sizes;
  for (const GivenInput& input : feed.given) {
    const Shape& fed = feed.inputs.at(input.name).shape();
    const bool has_channels = fed.size() == 3 && (fed[0] == 3 || fed[2] == 3);
    if (input.pictures.empty() && fed.size() != 4 && !has_channels) continue;
    const Shape shape = with_batch_axis(fed);
    const int axis = height_axis(shape, layout);
    sizes.push_back({shape[axis], shape[axis + 1]});
  }
  return sizes;
}

/// A map has the proportions of the picture that it lies on, and a detector's table of candidates does not. Without an
/// axis for its one channel only those tell the two apart, so it may be off by no more than strides round away.
bool could_lie_on(const Shape& picture, int64_t height, int64_t width, bool has_channel_axis) {
  constexpr int64_t kLongestBoxRow = 7;  // Few enough detections make a table of any proportions.
  if (width > kLongestBoxRow && picture[0] - height == picture[1] - width) return true;  // Only a border is lost.
  const double skew = static_cast<double>(height * picture[1]) / static_cast<double>(width * picture[0]);
  const double rounding = width > kLongestBoxRow ? 0.05 + 1 / static_cast<double>(std::min(height, width)) : 0;
  return std::max(skew, 1 / skew) <= (has_channel_axis ? 2 : 1 + rounding);
}

/// `output` as float32 [batch, height, width], if it holds one single-channel map per item.
Tensor as_maps(const Tensor& output, const std::vector<Shape>& pictures) {
  Shape shape = output.shape();
  const bool has_channel_axis = shape.size() == 4;
  if (shape.size() == 4 && shape[1] == 1) shape.erase(shape.begin() + 1);
  if (shape.size() == 4 && shape[3] == 1) shape.pop_back();
  if (shape.size() == 2) shape.insert(shape.begin(), 1);
  if (shape.size() != 3 || shape[0] < 1 || shape[1] < 2 || shape[2] < 2) return {};
  const auto fits = [&](const Shape& picture) { return could_lie_on(picture, shape[1], shape[2], has_channel_axis); };
  if (!pictures.empty() && std::none_of(pictures.begin(), pictures.end(), fits)) return {};
  return output.cast(DType::float32).reshaped(shape);
}

int64_t picture_count(const Feed& feed) {
  const GivenInput* input = feed.picture_input();
  return input ? std::ssize(input->pictures) : 0;
}

/// `output` as [batch, classes, height, width], if it holds a segmenter's scores in either layout.
Tensor as_class_scores(const Tensor& output, const std::vector<Shape>& pictures, bool channels_last) {
  const Shape& shape = output.shape();
  const int axis = channels_last ? 1 : 2;
  const auto fits = [&](const Shape& picture) { return could_lie_on(picture, shape[axis], shape[axis + 1], false); };
  if (shape.size() != 4 || *std::ranges::min_element(std::span(shape).subspan(1)) < 2 || shape[0] < 1 ||
      std::ranges::none_of(pictures, fits))
    return {};
  if (!channels_last) return output.cast(DType::float32);
  const Tensor pixels = output.cast(DType::float32);
  Tensor planes(DType::float32, {shape[0], shape[3], shape[1], shape[2]});
  const int64_t area = shape[1] * shape[2];
  for (int64_t i = 0; i < pixels.size(); ++i) {
    const int64_t pixel = i / shape[3];
    planes.values<float>()[(pixel / area * shape[3] + i % shape[3]) * area + pixel % area] = pixels.values<float>()[i];
  }
  return planes;
}

/// Its output is no tensor if there is nothing to draw.
Drawing first_drawing(const Results& results, const Feed& feed, const TensorMap& outputs, PictureLayout layout) {
  const std::vector<Shape> sizes = picture_sizes(feed, layout);
  for (const std::string& name : results.output_names()) {
    const Tensor& output = outputs.at(name);
    if (holds_detections(output)) return {&feed, Drawing::Kind::boxes, output};
    // With two axes, the first is the batch's if it can be.
    if (output.shape().size() == 2 && output.shape()[0] == picture_count(feed)) continue;
    const bool holds_classes = output.dtype() == DType::int64 || output.dtype() == DType::int32;
    if (const Tensor maps = as_maps(output, sizes))
      return {&feed, holds_classes ? Drawing::Kind::classes : Drawing::Kind::heat, maps};
  }
  const GivenInput* input = feed.picture_input();
  if (!input) return {};
  const bool channels_last = height_axis(with_batch_axis(feed.inputs.at(input->name).shape()), layout) == 1;
  return {&feed, Drawing::Kind::classes, as_class_scores(outputs.at(results.output_names()[0]), sizes, channels_last)};
}

Tensor map_of(const Drawing& drawing) {
  const Shape& shape = drawing.output.shape();
  return take_rows({{"", drawing.output}}, drawing.item, 1).at("").reshaped({shape.begin() + 1, shape.end()});
}

/// The part of a map that covers a letterboxed picture.
Tensor without_border(const Tensor& map, const PictureArea& placement) {
  const int64_t height = map.shape().end()[-2];
  const int64_t width = map.shape().back();
  const auto place = [](double share, int64_t side, int64_t least, int64_t most) {
    return std::clamp<int64_t>(std::llround(share * static_cast<double>(side)), least, most);
  };
  const int64_t top = place(placement.top, height, 0, height - 1);
  const int64_t left = place(placement.left, width, 0, width - 1);
  Shape shape = map.shape();
  const int64_t rows = shape.end()[-2] = place(placement.height, height, 1, height - top);
  const int64_t columns = shape.back() = place(placement.width, width, 1, width - left);
  Tensor part(DType::float32, shape);
  for (int64_t row = 0; row < part.size() / columns; ++row)
    std::copy_n(&map.values<float>()[(row / rows * height + top + row % rows) * width + left], columns,
                &part.values<float>()[row * columns]);
  return part;
}

/// The picture at its own resolution, or if it was cropped, what the network saw of it.
Tensor picture_under_map(const Drawing& drawing, const Preprocessing& how) {
  const GivenInput* input = drawing.feed->picture_input();
  const Tensor& picture = input->pictures[drawing.item];
  if (how.fit != Fit::crop) return picture;
  const Shape shape = with_batch_axis(drawing.feed->inputs.at(input->name).shape());
  const int axis = height_axis(shape, how.layout);
  const Port view{input->name, DType::uint8, {shape[axis], shape[axis + 1], 3}};
  return preprocess({picture}, view,
                    {how.fit, how.crop_fraction, how.resize, ChannelOrder::rgb, PictureLayout::channels_last});
}

}  // namespace

void add_draw_options(CLI::App& command, DrawOptions& options) {
  command.add_option("--draw", options.path, "Draw boxes, classes or a heat map: to a picture, a folder or a video")
      ->type_name("OUT");
  add_parsed_option(command, "--range", "LOW,HIGH", "The values that a map shows as blue and as red (its extremes)",
                    [&](const std::string& text) {
                      options.range = parse_numbers(text);
                      if (options.range.size() == 2 && options.range[0] < options.range[1]) return;
                      throw Error(ErrorCode::invalid_argument, "'" + text + "' is not a number and a larger one");
                    })
      ->needs("--draw");
}

std::vector<Drawing> list_drawings(const Results& results, const Feed& feed, const TensorMap& outputs,
                                   PictureLayout layout) {
  Drawing drawing = first_drawing(results, feed, outputs, layout);
  if (!drawing.output) return {};
  std::vector<Drawing> drawings;
  const int64_t items =
      drawing.kind == Drawing::Kind::boxes ? std::max<int64_t>(picture_count(feed), 1) : drawing.output.shape()[0];
  for (; drawing.item < items; ++drawing.item) drawings.push_back(drawing);
  return drawings;
}

void refuse_to_draw() {
  throw Error(ErrorCode::invalid_argument,
              "--draw: no output holds detections, [batch, 1, rows, 7], or a map with the input's proportions, "
              "[batch, channels, height, width]. A detector's table of candidates needs --detector");
}

HeatMapOptions heat_scale(const std::vector<Drawing>& drawings, const std::vector<float>& range) {
  if (!range.empty()) return {.low = range[0], .high = range[1]};
  HeatMapOptions scale{.low = INFINITY, .high = -INFINITY};
  for (const Drawing& drawing : drawings) {
    if (drawing.item > 0 || drawing.kind != Drawing::Kind::heat) continue;
    for (const float value : drawing.output.values<float>()) {
      if (!std::isfinite(value)) continue;
      scale.low = std::min(scale.low, value);
      scale.high = std::max(scale.high, value);
    }
  }
  return scale.low < scale.high ? scale : HeatMapOptions();
}

Tensor draw(const Drawing& drawing, const Results& results, const Preprocessing& how, const HeatMapOptions& scale) {
  const Feed& feed = *drawing.feed;
  if (drawing.kind == Drawing::Kind::boxes) {
    if (!feed.picture_input())
      throw Error(ErrorCode::invalid_argument, "--draw needs a picture as the input to draw boxes on");
    return draw_boxes(feed.picture_input()->pictures[drawing.item], results.boxes(feed, drawing.output, drawing.item),
                      results.labels());
  }
  // A map that has no picture to lie on is drawn alone.
  const bool alone = picture_count(feed) != drawing.output.shape()[0];
  const Tensor map = alone || how.fit == Fit::crop
                         ? map_of(drawing)
                         : without_border(map_of(drawing), feed.originals[drawing.item].placement);
  const Tensor picture =
      alone ? Tensor(DType::uint8, {map.shape().end()[-2], map.shape().back(), 1}) : picture_under_map(drawing, how);
  const float opacity = alone ? 1 : scale.opacity;
  return drawing.kind == Drawing::Kind::classes ? draw_classes(picture, map, opacity)
                                                : draw_heat_map(picture, map, {scale.low, scale.high, opacity});
}

std::string numbered_path(const std::string& path, size_t number, size_t count) {
  const std::filesystem::path whole = path;
  return count == 1
             ? whole
             : whole.parent_path() / fmt::format("{}-{}{}", whole.stem().string(), number, whole.extension().string());
}

}  // namespace ingot::cli
