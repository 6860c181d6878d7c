// From pictures to a network's input: on the host, or as nodes in front of the network.
#include <algorithm>
#include <cmath>

#include "base/dtype.h"
#include "base/error.h"
#include "base/shape.h"
#include "graph/rewriter.h"
#include "vision/picture.h"

namespace ingot {
namespace {

/// An input seen as a batch of pictures. Any size may be `kFree`.
struct PictureInput {
  int64_t batch = 1;
  PictureSize size;
  bool channels_last = false;
  /// For an input with three axes, the one of the four that it leaves out: the batch's, or a grey picture's channel.
  std::optional<int64_t> missing_axis;
};

bool is_channel_count(int64_t size) { return size == 1 || size == 3; }

PictureInput as_picture_input(const Port& input, PictureLayout layout) {
  Shape shape = input.has_shape ? input.shape : Shape(4, kFree);
  INGOT_CHECK(shape.size() == 3 || shape.size() == 4, invalid_argument,
              "a picture needs three or four axes, but the shape is {}", to_string(shape));
  PictureInput view;
  const int64_t first = shape[shape.size() - 3];
  view.channels_last = layout == PictureLayout::automatic ? !is_channel_count(first) && is_channel_count(shape.back())
                                                          : layout == PictureLayout::channels_last;
  if (shape.size() == 3) {
    view.missing_axis = view.channels_last || first == 3 ? 0 : 1;
    shape.insert(shape.begin() + *view.missing_axis, 1);
  }
  view.batch = shape[0];
  view.size =
      view.channels_last ? PictureSize{shape[1], shape[2], shape[3]} : PictureSize{shape[2], shape[3], shape[1]};
  INGOT_CHECK(is_channel_count(view.size.channels) || view.size.channels == kFree, invalid_argument,
              "a picture has 1 or 3 channels, which does not fit the shape {}", to_string(input.shape));
  return view;
}

std::vector<float> per_channel(const std::vector<float>& values, int64_t channels, std::string_view what) {
  INGOT_CHECK(values.size() == 1 || std::ssize(values) == channels, invalid_argument,
              "the {} has {} values, but the input has {} channel{}", what, values.size(), channels,
              channels == 1 ? "" : "s");
  for (const float value : values) INGOT_CHECK(std::isfinite(value), invalid_argument, "the {} is {}", what, value);
  return values.size() == 1 ? std::vector<float>(channels, values[0]) : values;
}

/// Float32 [channels, height, width], or no tensor.
Tensor checked_mean_picture(const Tensor& mean, const PictureSize& size) {
  if (!mean) return {};
  const Shape shape = {size.channels, size.height, size.width};
  const Shape batch_of_one = {1, size.channels, size.height, size.width};
  INGOT_CHECK(mean.shape() == shape || mean.shape() == batch_of_one, invalid_argument,
              "the mean picture has shape {}, but the input needs {}", to_string(mean.shape()), to_string(shape));
  return mean.cast(DType::float32).reshaped(shape);
}

/// The size that a picture is resized to, and where its corner then lies in the input.
struct Fitting {
  int64_t height, width, top = 0, left = 0;
};

Fitting fitting(const PictureSize& size, const PictureSize& target, const Preprocessing& how) {
  if (how.fit == Fit::stretch) return {target.height, target.width};
  if (how.fit != Fit::crop) {
    // YOLOX rounds the size down, and Ultralytics to nearest.
    const bool centred = how.fit == Fit::letterbox;
    const double ratio = std::min(static_cast<double>(target.height) / static_cast<double>(size.height),
                                  static_cast<double>(target.width) / static_cast<double>(size.width));
    const auto shrunk = [&](int64_t side) {
      const double exact = static_cast<double>(side) * ratio;
      return std::max<int64_t>(centred ? std::llrint(exact) : static_cast<int64_t>(exact), 1);
    };
    const Fitting fit{shrunk(size.height), shrunk(size.width)};
    return centred ? Fitting{fit.height, fit.width, (target.height - fit.height) / 2, (target.width - fit.width) / 2}
                   : fit;
  }
  INGOT_CHECK(how.crop_fraction >= 0.01 && how.crop_fraction <= 1, invalid_argument,
              "the crop fraction is {}, not between 0.01 and 1", how.crop_fraction);
  // Sizes round down and offsets to even, as in torchvision, whose crops most classifiers were evaluated on.
  const auto enlarged = [&](int64_t side) {
    return static_cast<int64_t>(static_cast<double>(side) / how.crop_fraction);
  };
  const auto offset = [](int64_t spare) { return std::lrint(static_cast<double>(spare) / 2); };
  const int64_t least_height = enlarged(target.height);
  const int64_t least_width = enlarged(target.width);
  const int64_t height = std::max(least_height, checked_multiply(least_width, size.height) / size.width);
  const int64_t width = std::max(least_width, checked_multiply(least_height, size.width) / size.height);
  return {height, width, -offset(height - target.height), -offset(width - target.width)};
}

Tensor fit_picture(const Tensor& picture, const PictureSize& target, const Preprocessing& how) {
  const PictureSize size = picture_size(picture);
  const auto [height, width, top, left] = fitting(size, target, how);
  Tensor resized = resize_picture(picture, height, width, how.resize);
  if (height == target.height && width == target.width) return resized;
  if (how.fit == Fit::crop) return crop_picture(resized, -top, -left, target.height, target.width);
  Tensor padded = new_picture({target.height, target.width, size.channels});
  std::ranges::fill(padded.values<uint8_t>(), how.padding);
  for (int64_t y = 0; y < height; ++y) {
    std::copy_n(&resized.values<uint8_t>()[y * width * size.channels], width * size.channels,
                &padded.values<uint8_t>()[((top + y) * target.width + left) * size.channels]);
  }
  return padded;
}

void normalize_picture(const Tensor& picture, const Preprocessing& how, bool channels_last, float* result) {
  const PictureSize size = picture_size(picture);
  const std::vector<float> mean = per_channel(how.mean, size.channels, "mean");
  const std::vector<float> scale = per_channel(how.scale, size.channels, "scale");
  const Tensor mean_picture = checked_mean_picture(how.mean_picture, size);
  const int64_t step = channels_last ? size.channels : 1;
  for (int64_t c = 0; c < size.channels; ++c) {
    const uint8_t* from =
        picture.values<uint8_t>().data() + (how.order == ChannelOrder::bgr ? size.channels - 1 - c : c);
    const float* means = mean_picture ? mean_picture.values<float>().data() + c * size.pixels() : nullptr;
    float* to = result + (channels_last ? c : c * size.pixels());
    for (int64_t i = 0; i < size.pixels(); ++i) {
      to[i * step] = (static_cast<float>(from[i * size.channels]) - (means ? means[i] : 0) - mean[c]) * scale[c];
    }
  }
}

/// `declared`, with each free size taken from the pictures.
PictureSize batch_picture_size(const std::vector<Tensor>& pictures, PictureSize declared, const Shape& usual) {
  const auto settled = [](int64_t size, int64_t otherwise) { return size == kFree ? otherwise : size; };
  INGOT_CHECK(usual.empty() || usual.size() == 2, invalid_argument, "the size {} is not a height and a width",
              to_string(usual));
  if (!usual.empty())
    declared = {settled(declared.height, usual[0]), settled(declared.width, usual[1]), declared.channels};
  const PictureSize first = picture_size(pictures[0]);
  PictureSize size{settled(declared.height, first.height), settled(declared.width, first.width)};
  for (const Tensor& picture : pictures) {
    const PictureSize own = picture_size(picture);
    INGOT_CHECK(settled(declared.height, own.height) == size.height && settled(declared.width, own.width) == size.width,
                invalid_argument,
                "its size is free, so pictures of {}x{} and {}x{} cannot be one batch; run each alone, or resize them",
                first.width, first.height, own.width, own.height);
    size.channels = std::max(size.channels, settled(declared.channels, own.channels));
  }
  return size;
}

Tensor preprocess_batch(const std::vector<Tensor>& pictures, const Port& input, const Preprocessing& how) {
  INGOT_CHECK(!pictures.empty(), invalid_argument, "no picture is given");
  const PictureInput view = as_picture_input(input, how.layout);
  const auto batch = std::ssize(pictures);
  INGOT_CHECK(view.missing_axis != 0 || batch == 1, invalid_argument,
              "shape {} has no batch axis, but {} pictures are given", to_string(input.shape), batch);
  const PictureSize size = batch_picture_size(pictures, view.size, how.size);
  check_picture_size(size);

  Shape shape = {batch, size.height, size.width};
  shape.insert(view.channels_last ? shape.end() : shape.begin() + 1, size.channels);
  if (view.missing_axis) shape.erase(shape.begin() + *view.missing_axis);
  Tensor result(DType::float32, shape);
  const std::span<float> values = result.values<float>();
  for (int64_t i = 0; i < batch; ++i) {
    normalize_picture(with_channels(fit_picture(pictures[i], size, how), size.channels), how, view.channels_last,
                      values.data() + i * size.pixels() * size.channels);
  }
  if (!is_float(input.dtype)) {
    for (float& value : values) value = std::nearbyint(value);
  }
  return result.cast(input.dtype);
}

/// `x` is a batch of pictures in the layout of `view`.
Value add_normalization(Value x, const PictureInput& view, const Preprocessing& how, DType dtype) {
  const int64_t channels = view.size.channels;
  const Shape per_channel_shape = view.channels_last ? Shape{channels} : Shape{channels, 1, 1};
  const std::vector<float> mean = per_channel(how.mean, channels, "mean");
  const std::vector<float> scale = per_channel(how.scale, channels, "scale");
  const bool subtracts = mean != std::vector<float>(channels, 0);
  const bool scales = scale != std::vector<float>(channels, 1);
  if (dtype == DType::uint8 && !subtracts && !scales && !how.mean_picture) return x;

  x = cast(x, DType::float32);
  if (const Tensor mean_picture = checked_mean_picture(how.mean_picture, view.size)) {
    const Value planar = x.graph().constant(mean_picture);
    x = x - (view.channels_last ? transpose(planar, {1, 2, 0}) : planar);
  }
  if (subtracts) x = x - Tensor::of(per_channel_shape, mean);
  if (scales) x = x * Tensor::of(per_channel_shape, scale);
  if (!is_float(dtype)) x = add_op(Op::Round, {x});
  return dtype == DType::float32 ? x : cast(x, dtype);
}

/// Adds the uint8 input that replaces `input`, and returns what the network reads in its place.
Value add_picture_input(Graph& graph, const Port& input, const Preprocessing& how) {
  const PictureInput view = as_picture_input(input, how.layout);
  const auto [height, width, channels] = view.size;
  INGOT_CHECK(channels != kFree, invalid_argument, "its number of channels must be known");
  Value x = graph.input(input.name, {view.batch, height, width, channels}, DType::uint8);
  graph.begin_layer("preprocessing");
  if (how.order == ChannelOrder::bgr && channels == 3) x = slice(x, 3, 2, -4, -1);
  if (!view.channels_last) x = transpose(x, {0, 3, 1, 2});
  x = add_normalization(x, view, how, input.dtype);
  return view.missing_axis ? squeeze(x, {*view.missing_axis}) : x;
}

}  // namespace

Tensor preprocess(const std::vector<Tensor>& pictures, const Port& input, const Preprocessing& how) {
  return with_context(fmt::format("input '{}'", input.name), [&] { return preprocess_batch(pictures, input, how); });
}

PictureArea place_picture(const Tensor& picture, const Port& input, const Preprocessing& how) {
  const PictureSize target = batch_picture_size({picture}, as_picture_input(input, how.layout).size, how.size);
  check_picture_size(target);
  const Fitting fit = fitting(picture_size(picture), target, how);
  const auto share = [](int64_t part, int64_t whole) { return static_cast<double>(part) / static_cast<double>(whole); };
  return {share(fit.left, target.width), share(fit.top, target.height), share(fit.width, target.width),
          share(fit.height, target.height)};
}

bool has_channels_last(const Value& input) {
  return as_picture_input({input.name(), input.dtype(), input.shape()}, PictureLayout::automatic).channels_last;
}

Graph add_preprocessing(const Graph& graph, const Preprocessing& how, const std::string& input) {
  const std::vector<Value> inputs = graph.inputs();
  INGOT_CHECK(!input.empty() || inputs.size() == 1, invalid_argument,
              "the network has {} inputs, so the one that takes pictures must be named", inputs.size());
  const Value chosen = input.empty() ? inputs[0] : graph.value(input);
  INGOT_CHECK(std::find(inputs.begin(), inputs.end(), chosen) != inputs.end(), invalid_argument,
              "'{}' is not an input of the network", input);

  Rewriter rewriter(graph, Graph());
  Graph& target = rewriter.target();
  for (const Value& source : inputs) {
    const Port port{source.name(), source.dtype(), source.has_shape() ? source.shape() : Shape(), source.has_shape()};
    rewriter.replace(source, with_context(fmt::format("input '{}'", port.name), [&] {
                       return source == chosen ? add_picture_input(target, port, how)
                                               : add_input(target, port.name, type_of(source));
                     }));
  }
  for (const Node& node : graph.nodes()) {
    target.begin_layer(node.name());
    rewriter.copy(node);
  }
  target.begin_layer("");
  remember_preprocessing(target, {.fit = how.fit,
                                  .crop_fraction = how.crop_fraction,
                                  .resize = how.resize,
                                  .layout = PictureLayout::channels_last,
                                  .padding = how.padding,
                                  .size = how.size});
  return rewriter.finish();
}

}  // namespace ingot
