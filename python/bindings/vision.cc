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
                           std::string_view interpolation, bool antialias) {
  const Preprocessing how{
      .fit = crop ? Fit::crop : Fit::stretch,
      .crop_fraction = crop.value_or(1),
      .resize = {enumerator<Interpolation>(interpolation, {"nearest", "linear", "cubic"}), antialias},
      .order = enumerator<ChannelOrder>(order, {"rgb", "bgr"}),
      .mean = per_channel(mean),
      .scale = per_channel(scale)};
  return preprocess(pictures, input, how);
}

}  // namespace

void bind_vision(nb::module_& module) {
  module.def(
      "read_picture", [](const Path& path) { return read_picture(path.text); }, "path"_a, Unlocked(),
      "A JPEG, PNG, BMP, PPM or PGM file as uint8 [height, width, channels], upright.");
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
             "antialias"_a = true, Unlocked(),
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
