#include <nanobind/stl/array.h>
#include <nanobind/stl/tuple.h>
#include "bindings.h"

namespace ingot::python {
namespace {

using PerChannel = std::variant<float, std::vector<float>>;

std::vector<float> per_channel(const PerChannel& given) {
  const auto* single = std::get_if<float>(&given);
  return single ? std::vector{*single} : std::get<std::vector<float>>(given);
}

Tensor preprocess_pictures(const std::vector<Tensor>& pictures, const Port& input, const PerChannel& mean,
                           const PerChannel& scale, std::string_view order, std::optional<double> crop,
                           std::string_view interpolation, bool antialias, bool letterbox) {
  const Preprocessing how{
      .fit = crop        ? Fit::crop
             : letterbox ? Fit::letterbox
                         : Fit::stretch,
      .crop_fraction = crop.value_or(1),
      .resize = {enumerator<Interpolation>(interpolation, {"nearest", "linear", "cubic"}), antialias},
      .order = enumerator<ChannelOrder>(order, {"rgb", "bgr"}),
      .mean = per_channel(mean),
      .scale = per_channel(scale)};
  return preprocess(pictures, input, how);
}

/// A class, a score, and the left, top, right and bottom in pixels.
using PixelBox = std::tuple<int64_t, float, std::array<float, 4>>;

std::vector<Box> as_fractions(const std::vector<PixelBox>& boxes, const Tensor& picture) {
  const auto height = static_cast<float>(picture.shape().at(0));
  const auto width = static_cast<float>(picture.shape().at(1));
  std::vector<Box> result;
  for (const auto& [label, score, edges] : boxes)
    result.push_back({label, score, edges[0] / width, edges[1] / height, edges[2] / width, edges[3] / height});
  return result;
}

std::vector<PixelBox> boxes_of(const Engine& engine, const Tensor& picture, const Tensor& rows, float threshold) {
  const PictureArea placement =
      place_picture(picture, engine.inputs().at(0), stored_preprocessing(engine.metadata()).value_or(Preprocessing()));
  const auto height = static_cast<float>(picture.shape()[0]);
  const auto width = static_cast<float>(picture.shape()[1]);
  std::vector<PixelBox> result;
  for (const Box& box : boxes_in_picture(detected_boxes(rows, 0, threshold), placement))
    result.push_back(
        {box.label, box.score, {box.left * width, box.top * height, box.right * width, box.bottom * height}});
  return result;
}

void bind_results(nb::module_& module) {
  module.def(
      "add_detector",
      [](const Graph& graph, std::string_view family, std::optional<double> overlap) {
        return add_detector(graph, parse_detector(family), overlap);
      },
      "graph"_a, "family"_a, "overlap"_a = nb::none(),
      "A copy that decodes and suppresses its boxes, and remembers its family's pre-processing.");
  module.def(
      "_stored_input",
      [](const Engine& engine, const Tensor& picture, const std::optional<PerChannel>& mean,
         const std::optional<PerChannel>& scale, std::optional<std::string_view> order, std::optional<double> crop) {
        Preprocessing how = stored_preprocessing(engine.metadata()).value_or(Preprocessing());
        if (mean) std::tie(how.mean, how.mean_picture) = std::pair(per_channel(*mean), Tensor());
        if (scale) how.scale = per_channel(*scale);
        if (order) how.order = enumerator<ChannelOrder>(*order, {"rgb", "bgr"});
        if (crop) std::tie(how.fit, how.crop_fraction) = std::pair(Fit::crop, *crop);
        return preprocess({picture}, engine.inputs().at(0), how);
      },
      "engine"_a, "picture"_a, "mean"_a = nb::none(), "scale"_a = nb::none(), "order"_a = nb::none(),
      "crop"_a = nb::none(), Unlocked());
  module.def(
      "_remember",
      [](Graph& graph, const std::vector<float>& mean, const std::vector<float>& scale) {
        remember_preprocessing(graph, {.mean = mean, .scale = scale});
      },
      "graph"_a, "mean"_a, "scale"_a);
  module.def("_boxes", &boxes_of, "engine"_a, "picture"_a, "rows"_a, "threshold"_a);
  module.def(
      "_draw_boxes",
      [](const Tensor& picture, const std::vector<PixelBox>& boxes, const std::vector<std::string>& labels) {
        return draw_boxes(picture, as_fractions(boxes, picture), labels);
      },
      "picture"_a, "boxes"_a, "labels"_a, Unlocked());
  module.def("draw_classes", &draw_classes, "picture"_a, "classes"_a, "opacity"_a = 0.5, Unlocked(),
             "A copy of `picture` under each pixel's class, [height, width], or its scores, [classes, height, width].");
}

}  // namespace

void bind_vision(nb::module_& module) {
  bind_results(module);
  module.def(
      "read_picture", [](const Path& path) { return read_picture(path.text); }, "path"_a, Unlocked(),
      "A picture file as uint8 [height, width, channels], upright.");
  module.def(
      "decode_picture",
      [](const nb::bytes& data) { return unlocked([bytes = span_of(data)] { return decode_picture(bytes); }); },
      "data"_a, "The same for a file's contents.");
  module.def(
      "write_picture", [](const Path& path, const Tensor& picture) { write_picture(path.text, picture); }, "path"_a,
      "picture"_a, Unlocked());
  module.def(
      "list_pictures",
      [](const Path& folder) {
        std::vector<Path> paths;
        for (std::string& path : list_pictures(folder.text)) paths.push_back({std::move(path)});
        return paths;
      },
      "folder"_a, Unlocked());
  module.def("preprocess", &preprocess_pictures, "pictures"_a, "input"_a, nb::kw_only(), "mean"_a = 0.0,
             "scale"_a = 1.0, "order"_a = "rgb", "crop"_a = nb::none(), "interpolation"_a = "linear",
             "antialias"_a = true, "letterbox"_a = false, Unlocked(),
             "The batch of `pictures` for `input`: (pixel - mean) * scale. `crop` is the share of the resized picture "
             "that is kept; None stretches it.");
  module.def(
      "read_labels", [](const Path& path) { return read_labels(path.text); }, "path"_a);
  module.def(
      "top_classes",
      [](const Tensor& scores, int64_t count) {
        std::vector<std::vector<std::pair<int64_t, float>>> rows;
        for (const std::vector<ClassScore>& best : top_classes(scores, count)) {
          rows.emplace_back();
          for (const auto& [index, score] : best) rows.back().emplace_back(index, score);
        }
        return rows;
      },
      "scores"_a, "count"_a = 5, "For each item of a batch, the best (class, score) pairs.");
}

}  // namespace ingot::python
