// `run --draw`.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <filesystem>

#include "results.h"
#include "terminal.h"

namespace ingot::cli {
namespace {

/// One file of `--draw`.
struct Drawing {
  const Feed* feed;
  Tensor output;  ///< Rows of detections, or maps as [batch, height, width].
  int64_t item;

  bool shows_boxes() const { return output.shape().size() == 4; }
};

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

/// The first output that holds detections or maps. No tensor if there is none.
Tensor drawn_output(const Model& model, const Feed& feed, const TensorMap& outputs, PictureLayout layout) {
  for (const std::string& name : model.output_names) {
    const Tensor& output = outputs.at(name);
    if (holds_detections(output)) return output;
    // With two axes, the first is the batch's if it can be.
    if (output.shape().size() == 2 && output.shape()[0] == picture_count(feed)) continue;
    if (Tensor maps = as_maps(output, picture_sizes(feed, layout))) return maps;
  }
  return {};
}

/// None unless every run has something to draw.
std::vector<Drawing> list_drawings(const Model& model, const std::vector<TensorMap>& runs, PictureLayout layout) {
  std::vector<Drawing> drawings;
  for (size_t run = 0; run < runs.size(); ++run) {
    Drawing drawing{&model.feeds[run], drawn_output(model, model.feeds[run], runs[run], layout), 0};
    if (!drawing.output) return {};
    const int64_t items =
        drawing.shows_boxes() ? std::max<int64_t>(picture_count(*drawing.feed), 1) : drawing.output.shape()[0];
    for (; drawing.item < items; ++drawing.item) drawings.push_back(drawing);
  }
  return drawings;
}

Tensor map_of(const Drawing& drawing) {
  const Shape& shape = drawing.output.shape();
  const int64_t size = shape[1] * shape[2];
  return Tensor::copy_of(DType::float32, {shape[1], shape[2], 1},
                         std::as_bytes(drawing.output.values<float>().subspan(drawing.item * size, size)));
}

HeatMapOptions heat_scale(const std::vector<Drawing>& drawings, const std::vector<float>& range) {
  if (!range.empty()) return {.low = range[0], .high = range[1]};
  HeatMapOptions scale{.low = INFINITY, .high = -INFINITY};
  for (const Drawing& drawing : drawings) {
    if (drawing.item > 0 || drawing.shows_boxes()) continue;
    for (const float value : drawing.output.values<float>()) {
      if (!std::isfinite(value)) continue;
      scale.low = std::min(scale.low, value);
      scale.high = std::max(scale.high, value);
    }
  }
  return scale.low < scale.high ? scale : HeatMapOptions();
}

/// What the network saw of the picture: all of it, at its own resolution, unless it was cropped.
Tensor seen_picture(const Drawing& drawing, const Preprocessing& how) {
  const GivenInput* input = drawing.feed->picture_input();
  if (!input) throw Error(ErrorCode::invalid_argument, "--draw needs a picture as the input to draw boxes on");
  const Tensor& picture = input->pictures[drawing.item];
  if (how.fit == Fit::stretch) return picture;
  const Shape shape = with_batch_axis(drawing.feed->inputs.at(input->name).shape());
  const int axis = height_axis(shape, how.layout);
  const Port view{input->name, DType::uint8, {shape[axis], shape[axis + 1], 3}};
  return preprocess({picture}, view,
                    {how.fit, how.crop_fraction, how.resize, ChannelOrder::rgb, PictureLayout::channels_last});
}

/// A map that has no picture to lie on is drawn alone.
Tensor draw_map(const Drawing& drawing, const Preprocessing& how, HeatMapOptions scale) {
  const Tensor map = map_of(drawing);
  const bool alone = picture_count(*drawing.feed) != drawing.output.shape()[0];
  if (alone) scale.opacity = 1;
  return draw_heat_map(alone ? Tensor(DType::uint8, map.shape()) : seen_picture(drawing, how), map, scale);
}

/// Several drawings go to OUT-0.png, OUT-1.png, ...
std::vector<std::string> numbered_paths(const std::filesystem::path& path, size_t count) {
  if (count == 1) return {path};
  std::vector<std::string> paths;
  paths.reserve(count);
  for (size_t i = 0; i < count; ++i) {
    paths.push_back(path.parent_path() / fmt::format("{}-{}{}", path.stem().string(), i, path.extension().string()));
  }
  return paths;
}

}  // namespace

std::vector<std::string> drawing_paths(const Model& model, const std::vector<TensorMap>& runs, const Preprocessing& how,
                                       const ResultOptions& options) {
  if (options.draw.empty()) return {};
  return numbered_paths(options.draw, runs.empty() ? model.feeds.size() * picture_count(model.feeds[0])
                                                   : list_drawings(model, runs, how.layout).size());
}

void draw_results(const Model& model, const std::vector<TensorMap>& runs, const Preprocessing& how,
                  const ResultOptions& options) {
  const std::vector<Drawing> drawings = list_drawings(model, runs, how.layout);
  if (drawings.empty()) {
    throw Error(ErrorCode::invalid_argument,
                "--draw: no output holds detections, [batch, 1, rows, 7], or a map with the input's proportions, "
                "[batch, 1, height, width]. A detector's table of candidates has to be decoded first");
  }
  const std::vector<std::string> paths = numbered_paths(options.draw, drawings.size());
  const bool has_boxes = drawings[0].shows_boxes();
  const std::vector<std::string> labels = has_boxes ? chosen_labels(options) : std::vector<std::string>();
  const HeatMapOptions scale = heat_scale(drawings, options.range);
  if (!has_boxes) print_message(fmt::format("blue is {:.5g} and red is {:.5g}", scale.low, scale.high));
  for (size_t i = 0; i < drawings.size(); ++i) {
    const Drawing& drawing = drawings[i];
    write_picture(paths[i], drawing.shows_boxes()
                                ? draw_boxes(seen_picture(drawing, how),
                                             detected_boxes(drawing.output, drawing.item, options.threshold), labels)
                                : draw_map(drawing, how, scale));
    print_message("wrote " + paths[i]);
  }
}

}  // namespace ingot::cli
