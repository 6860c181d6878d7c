#include <algorithm>
#include <limits>

#include "base/error.h"
#include "base/shape.h"
#include "import/caffe/layer.h"
#include "import/common/lowering.h"
#include "ingot/ops.h"

namespace ingot::caffe {
namespace {

Value concatenation(const Layer& layer) {
  const Message& settings = layer.message.block("concat_param");
  const int axis = layer.axis(settings.integer("axis", settings.integer("concat_dim", 1)));
  return layer.bottoms.size() == 1 ? layer.bottom() : concat(layer.bottoms, axis);
}

std::vector<Value> slices(const Layer& layer) {
  const Message& settings = layer.message.block("slice_param");
  const Value& x = layer.bottom();
  const int axis = layer.axis(settings.integer("axis", settings.integer("slice_dim", 1)));
  const int64_t size = x.shape()[axis];
  const auto count = static_cast<int64_t>(layer.tops);
  Ints cuts = settings.integers("slice_point");
  if (cuts.empty()) {
    INGOT_CHECK(count > 0 && size != kFree && size % count == 0, invalid_model,
                "cannot cut axis {} of {} into {} equal parts", axis, to_string(x.shape()), count);
    for (int64_t i = 1; i < count; ++i) cuts.push_back(i * (size / count));
  }
  cuts.push_back(size == kFree ? std::numeric_limits<int64_t>::max() : size);
  std::vector<Value> tops;
  int64_t start = 0;
  for (const int64_t stop : cuts) {
    INGOT_CHECK(start < stop, invalid_model, "the slice points must rise, within axis {} of {}", axis,
                to_string(x.shape()));
    tops.push_back(slice(x, axis, start, stop));
    start = stop;
  }
  return tops;
}

Value crop(const Layer& layer) {
  const Message& settings = layer.message.block("crop_param");
  const Value& x = layer.bottom();
  const Value& like = layer.bottom(1);
  const int rank = rank_of(x);
  const int first = layer.axis(settings.integer("axis", 2));
  INGOT_CHECK(rank_of(like) == rank, invalid_model, "the bottoms have different numbers of axes");
  Ints offsets = settings.integers("offset");
  if (offsets.size() <= 1) offsets.resize(rank - first, offsets.empty() ? 0 : offsets[0]);
  INGOT_CHECK(std::ssize(offsets) == rank - first, invalid_model, "has {} offsets for {} axes", offsets.size(),
              rank - first);
  Ints axes;
  for (int axis = first; axis < rank; ++axis) {
    const int64_t offset = offsets[axis - first];
    INGOT_CHECK(offset >= 0 && (x.shape()[axis] == kFree || offset + like.shape()[axis] <= x.shape()[axis]),
                invalid_model, "cannot cut {} out of {} at offset {}", to_string(like.shape()), to_string(x.shape()),
                offset);
    axes.push_back(axis);
  }
  const Value starts = ints_like(x, offsets);
  return add_op(Op::Slice, {x, starts, starts + sizes_of(like, first, rank), ints_like(x, axes)});
}

Value flattened(const Layer& layer) {
  const Message& settings = layer.message.block("flatten_param");
  const int first = layer.axis(settings.integer("axis", 1));
  const int last = layer.axis(settings.integer("end_axis", -1));
  INGOT_CHECK(first <= last, invalid_model, "end_axis comes before axis");
  return merge_axes(layer.bottom(), first, last + 1);
}

Value reshaped(const Layer& layer) {
  const Message& settings = layer.message.block("reshape_param");
  const int rank = rank_of(layer.bottom());
  const int first = normalize_axis(settings.integer("axis", 0), rank + 1);
  const int64_t count = settings.integer("num_axes", -1);
  INGOT_CHECK(count >= -1 && first + count <= rank, invalid_model, "num_axes {} is out of range", count);
  return reshape_axes(layer.bottom(), first, count == -1 ? rank : first + static_cast<int>(count),
                      settings.block("shape").integers("dim"));
}

Value permutation(const Layer& layer) {
  Ints order = layer.message.block("permute_param").integers("order");
  for (int64_t axis = 0; axis < rank_of(layer.bottom()); ++axis) {
    if (std::find(order.begin(), order.end(), axis) == order.end()) order.push_back(axis);
  }
  return permute(layer.bottom(), order);
}

Value tile(const Layer& layer) {
  const Message& settings = layer.message.block("tile_param");
  const int64_t count = settings.integer("tiles", 0);
  INGOT_CHECK(count > 0, invalid_model, "needs a positive number of tiles");
  return repeat(layer.bottom(), layer.axis(settings.integer("axis", 1)), ints_like(layer.bottom(), {count}));
}

Value shuffle_channels(const Layer& layer) {
  const int64_t groups = layer.message.block("shuffle_channel_param").integer("group", 1);
  const int64_t channels = layer.bottom().shape()[layer.axis(1)];
  INGOT_CHECK(groups > 0 && channels > 0 && channels % groups == 0, invalid_model,
              "cannot shuffle {} channels in {} groups", channels, groups);
  const Value split = reshape_axes(layer.bottom(), 1, 2, {groups, channels / groups});
  return merge_axes(transpose(split, swapped_axes(rank_of(split), 1, 2)), 1, 3);
}

Value upsample(const Layer& layer) {
  const auto factor = static_cast<float>(layer.message.block("upsample_param").real("scale", 2));
  INGOT_CHECK(layer.bottoms.size() == 1, unsupported, "upsampling by pooling indices is not supported");
  const Value scales = layer.bottom().graph().constant(Tensor::of<float>({4}, {1, 1, factor, factor}));
  return add_op(Op::Resize, {layer.bottom(), scales},
                {{attr::mode, "nearest"}, {attr::coordinates, "asymmetric"}, {attr::rounding, "floor"}});
}

/// In Caffe the higher index wins a tie.
TopK top_k_from_the_end(const Value& x, int64_t count, int axis) {
  const TopK best = top_k(slice(x, axis, -1, std::numeric_limits<int64_t>::min(), -1), count, axis);
  return {best.values, sizes_of(x, axis, axis + 1) - 1 - as_type(best.indices, DType::int64)};
}

Value arg_max(const Layer& layer) {
  const Message& settings = layer.message.block("argmax_param");
  const bool with_values = settings.flag("out_max_val", false);
  const int64_t count = settings.integer("top_k", 1);
  const Value& x = layer.bottom();
  if (settings.has("axis")) {
    const int axis = layer.axis(settings.integer("axis", 0));
    if (count == 1 && !with_values) {
      return cast(add_op(Op::ArgMax, {x}, {{attr::axis, axis}, {attr::keep_axes, 1}, {attr::last, 1}}), x.dtype());
    }
    const TopK best = top_k_from_the_end(x, count, axis);
    return with_values ? best.values : cast(best.indices, x.dtype());
  }
  const TopK best = top_k_from_the_end(reshape(x, {0, 1, -1}), count, 2);
  const Value indices = cast(best.indices, x.dtype());
  const Value rows = with_values ? concat({indices, best.values}, 1) : indices;
  return reshape_axes(rows, 3, 3, Ints(std::max(rank_of(x) - 3, 0), 1));
}

Value prior_box(const Layer& layer) {
  const Message& settings = layer.message.block("prior_box_param");
  const int64_t size = settings.integer("img_size", 0);
  const double step = settings.real("step", 0);
  Attributes attributes = {
      {attr::min_sizes, settings.reals("min_size")},
      {attr::max_sizes, settings.reals("max_size")},
      {attr::aspect_ratios, settings.reals("aspect_ratio")},
      {attr::flip, int64_t{settings.flag("flip", true)}},
      {attr::clip, int64_t{settings.flag("clip", false)}},
      {attr::image_size, Ints{settings.integer("img_h", size), settings.integer("img_w", size)}},
      {attr::steps, Attributes::Reals{settings.real("step_h", step), settings.real("step_w", step)}},
      {attr::offset, settings.real("offset", 0.5)},
  };
  if (settings.has("variance")) attributes.set(attr::variances, settings.reals("variance"));
  return add_op(Op::PriorBox, {add_op(Op::Shape, {layer.bottom(0)}), add_op(Op::Shape, {layer.bottom(1)})}, attributes);
}

std::vector<Value> detection_output(const Layer& layer) {
  constexpr const char* kCodes[] = {"corner", "corner", "center_size", "corner_size"};  // numbered from 1
  const Message& settings = layer.message.block("detection_output_param");
  const Message& suppression = settings.block("nms_param");
  INGOT_CHECK(settings.flag("normalized_bbox", true), unsupported, "boxes must be normalised");
  // A second top marks TensorRT's dialect, which clips boxes to the picture as Caffe does not.
  const bool clips = settings.flag("clip", layer.tops > 1);
  return add_node(
      layer.bottom().graph(), Op::DetectionOutput, layer.bottoms,
      {{attr::classes, settings.integer("num_classes", 0)},
       {attr::background, settings.integer("background_label_id", 0)},
       {attr::share_location, int64_t{settings.flag("share_location", true)}},
       {attr::code, kCodes[settings.choice("code_type", {"CORNER", "CORNER", "CENTER_SIZE", "CORNER_SIZE"}, 1)]},
       {attr::variance_in_offsets, int64_t{settings.flag("variance_encoded_in_target", false)}},
       {attr::confidence_threshold, settings.real("confidence_threshold", std::numeric_limits<float>::lowest())},
       {attr::nms_threshold, suppression.real("nms_threshold", 0.3)},
       {attr::eta, suppression.real("eta", 1)},
       {attr::top_k, suppression.integer("top_k", -1)},
       {attr::keep_top_k, settings.integer("keep_top_k", -1)},
       {attr::clip, int64_t{clips}}});
}

}  // namespace

Converters shape_layers() {
  return {
      {"ArgMax", one_top<arg_max>},
      {"Concat", one_top<concatenation>},
      {"Crop", one_top<crop>},
      {"DetectionOutput", detection_output},
      {"Flatten", one_top<flattened>},
      {"Permute", one_top<permutation>},
      {"PriorBox", one_top<prior_box>},
      {"Reshape", one_top<reshaped>},
      {"ShuffleChannel", one_top<shuffle_channels>},
      {"Silence", [](const Layer&) { return std::vector<Value>(); }},
      {"Slice", slices},
      {"Split", [](const Layer& layer) { return std::vector(layer.tops, layer.bottom()); }},
      {"Tile", one_top<tile>},
      {"Upsample", one_top<upsample>},
  };
}

}  // namespace ingot::caffe
