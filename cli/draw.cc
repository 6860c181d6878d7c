// `run --draw`.
#include <fmt/core.h>

#include <cmath>
#include <filesystem>

#include "results.h"
#include "terminal.h"

namespace ingot::cli {
namespace {

/// `output` as float32 [batch, height, width], if it holds one single-channel map per item.
Tensor as_maps(const Tensor& output) {
  Shape shape = output.shape();
  if (shape.size() == 4 && shape[1] == 1) shape.erase(shape.begin() + 1);
  if (shape.size() == 4 && shape[3] == 1) shape.pop_back();
  if (shape.size() == 2) shape.insert(shape.begin(), 1);
  if (shape.size() != 3 || shape[0] < 1 || shape[1] < 2 || shape[2] < 2) return {};
  return output.cast(DType::float32).reshaped(shape);
}

HeatMapOptions heat_scale(const Tensor& maps, const std::vector<float>& range) {
  if (!range.empty()) return {.low = range[0], .high = range[1]};
  HeatMapOptions scale{.low = INFINITY, .high = -INFINITY};
  for (const float value : maps.values<float>()) {
    if (!std::isfinite(value)) continue;
    scale.low = std::min(scale.low, value);
    scale.high = std::max(scale.high, value);
  }
  return scale.low < scale.high ? scale : HeatMapOptions();
}

/// What the network saw of each picture: all of it, at its own resolution, unless it was cropped.
std::vector<Tensor> seen_pictures(const Model& model, const Preprocessing& how) {
  const GivenInput* input = picture_input(model);
  if (!input) return {};
  if (how.fit == Fit::stretch) return input->pictures;
  Shape shape = model.inputs.at(input->name).shape();
  shape.insert(shape.begin(), 4 - shape.size(), 1);
  const int axis = height_axis(shape, how.layout);
  const Port view{input->name, DType::uint8, {shape[axis], shape[axis + 1], 3}};
  const Preprocessing crop_only{how.fit, how.crop_fraction, how.resize, ChannelOrder::rgb,
                                PictureLayout::channels_last};
  std::vector<Tensor> crops;
  for (const Tensor& picture : input->pictures) crops.push_back(preprocess({picture}, view, crop_only));
  return crops;
}

/// A batch goes to OUT-0.png, OUT-1.png, ...
void write_drawing(const std::string& path, int64_t item, int64_t batch, const Tensor& drawing) {
  std::filesystem::path target(path);
  if (batch > 1)
    target.replace_filename(fmt::format("{}-{}{}", target.stem().string(), item, target.extension().string()));
  write_picture(target, drawing);
  print_message("wrote " + target.string());
}

void draw_detections(const Tensor& rows, const std::vector<Tensor>& pictures, const ResultOptions& options) {
  if (pictures.empty())
    throw Error(ErrorCode::invalid_argument, "--draw needs a picture as the input to draw boxes on");
  const std::vector<std::string> labels = chosen_labels(options);
  for (int64_t item = 0; item < std::ssize(pictures); ++item) {
    write_drawing(options.draw, item, std::ssize(pictures),
                  draw_boxes(pictures[item], detected_boxes(rows, item, options.threshold), labels));
  }
}

/// Maps that have no pictures to lie on are drawn alone.
void draw_maps(const Tensor& maps, const std::vector<Tensor>& pictures, const ResultOptions& options) {
  const int64_t batch = maps.shape()[0];
  const Shape plane = {maps.shape()[1], maps.shape()[2], 1};
  const bool alone = std::ssize(pictures) != batch;
  HeatMapOptions scale = heat_scale(maps, options.range);
  if (alone) scale.opacity = 1;
  print_message(fmt::format("blue is {:.5g} and red is {:.5g}", scale.low, scale.high));
  for (int64_t item = 0; item < batch; ++item) {
    const int64_t size = maps.size() / batch;
    const Tensor map =
        Tensor::copy_of(DType::float32, plane, std::as_bytes(maps.values<float>().subspan(item * size, size)));
    write_drawing(options.draw, item, batch,
                  draw_heat_map(alone ? Tensor(DType::uint8, plane) : pictures[item], map, scale));
  }
}

}  // namespace

void draw_results(const Model& model, const TensorMap& outputs, const Preprocessing& how,
                  const ResultOptions& options) {
  const std::vector<Tensor> pictures = seen_pictures(model, how);
  for (const std::string& name : model.output_names) {
    const Tensor& output = outputs.at(name);
    if (holds_detections(output)) return draw_detections(output, pictures, options);
    // With two axes, the first is the batch's if it can be.
    const bool is_batch = output.shape().size() == 2 && output.shape()[0] == std::ssize(pictures);
    if (const Tensor maps = as_maps(output); maps && !is_batch) return draw_maps(maps, pictures, options);
  }
  throw Error(ErrorCode::invalid_argument,
              "--draw: no output holds detections, [batch, 1, rows, 7], or a map, [batch, 1, height, width]");
}

}  // namespace ingot::cli
