#include "efficientad/network.h"

#include <string>

namespace examples {
namespace {

using namespace ingot;

constexpr int64_t kPictureSize = 256;

struct Layers {
  const Weights& weights;
  Coordinates coordinates;
  int64_t border;  ///< 1 in the padded form, which keeps features up to the picture's edge.
  bool pads_maps;

  /// The file decides the number of output channels.
  Value convolve(const Value& x, const std::string& name, int64_t kernel, const ConvOptions& options = {}) const {
    x.graph().begin_layer(name);
    const Tensor bias = weights.get(name + ".bias", {kFree});
    return conv(x, weights.get(name + ".weight", {bias.size(), x.shape()[1], kernel, kernel}), bias, options);
  }

  Value resized(const Value& x, int64_t size) const {
    return resize(x, {size, size}, Interpolation::linear, coordinates);
  }

  /// The teacher or the student.
  Value describe_patches(Value x, const std::string& name) const {
    for (const char* layer : {".conv1", ".conv2"})
      x = average_pool(relu(convolve(x, name + layer, 4, {.pads = {3 * border}})), {2},
                       {.pads = {border}, .count_padding = true});
    const bool is_small = !weights.tensors().contains("teacher.conv5.weight");
    if (is_small) return convolve(relu(convolve(x, name + ".conv3", 3, {.pads = {border}})), name + ".conv4", 4);
    x = relu(convolve(x, name + ".conv3", 1));
    x = relu(convolve(x, name + ".conv4", 3, {.pads = {border}}));
    x = relu(convolve(x, name + ".conv5", 4));
    return convolve(x, name + ".conv6", 1);
  }

  Value autoencode(Value x) const {
    for (int layer = 1; layer <= 5; ++layer) {
      x = relu(convolve(x, "ae.encoder.enconv" + std::to_string(layer), 4, {.strides = {2}, .pads = {1}}));
    }
    x = convolve(x, "ae.encoder.enconv6", 8);
    for (int layer = 1; const int64_t size : {3, 8, 15, 32, 63, 127}) {
      x = relu(convolve(resized(x, size), "ae.decoder.deconv" + std::to_string(layer++), 4, {.pads = {2}}));
    }
    x = relu(convolve(resized(x, 56 + 8 * border), "ae.decoder.deconv7", 3, {.pads = {1}}));
    return convolve(x, "ae.decoder.deconv8", 3, {.pads = {1}});
  }

  /// How far the student is from a target at each pixel, scaled so that the two quantiles of normal pictures are 0 and
  /// 0.1.
  Value anomaly_map(const Value& target, const Value& student, const std::string& name) const {
    target.graph().begin_layer("map_" + name);
    const Value difference = target - student;
    const Value distance = reduce(difference * difference, Reduction::mean, {1}, true);
    const float low = weights.get("quantiles.qa_" + name, {}).cast(DType::float32).values<float>()[0];
    const float high = weights.get("quantiles.qb_" + name, {}).cast(DType::float32).values<float>()[0];
    if (low == high) {
      throw Error(ErrorCode::invalid_model, "quantiles.qa_" + name + " equals qb_" + name +
                                                ": the checkpoint was saved before validation set them");
    }
    return (resized(pads_maps ? pad(distance, {4, 4}, {4, 4}) : distance, kPictureSize) - low) * (0.1 / (high - low));
  }
};

}  // namespace

Graph efficient_ad(const Weights& weights, Padding padding, bool like_tensorrtx) {
  const Layers layers{weights, like_tensorrtx ? Coordinates::asymmetric : Coordinates::half_pixel,
                      padding.convolutions ? 1 : 0, padding.maps};
  Graph graph;
  const Value x = graph.input("data", {kFree, 3, kPictureSize, kPictureSize});

  Value teacher = layers.describe_patches(x, "teacher");
  const int64_t channels = teacher.shape()[1];
  teacher = (teacher - weights.get("mean_std.mean", {channels, 1, 1})) / weights.get("mean_std.std", {channels, 1, 1});
  // The student's first half imitates the teacher, and its second half the autoencoder.
  const Value student = layers.describe_patches(x, "student");

  Value map = layers.anomaly_map(teacher, slice(student, 1, 0, channels), "st");
  if (!like_tensorrtx) {
    const Value second_half = slice(student, 1, channels, 2 * channels);
    map = (map + layers.anomaly_map(layers.autoencode(x), second_half, "ae")) * 0.5;
  }
  graph.output("prob", map);
  return graph;
}

}  // namespace examples
