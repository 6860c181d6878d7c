// One Caffe layer on its way into the graph.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "import/caffe/prototxt.h"
#include "ingot/graph.h"

namespace ingot::caffe {

struct Layer {
  const Message& message;
  std::vector<Value> bottoms;
  size_t tops = 0;
  std::vector<std::string_view> blobs;  ///< Still encoded.
  bool has_weights_file = false;

  const Value& bottom(size_t position = 0) const;
  /// An axis of the first bottom, made positive.
  int axis(int64_t axis) const;
  /// Weights as `shape`, whose free sizes follow from the file. Old files pad shapes with 1s.
  Tensor blob(size_t position, const Shape& shape) const;
  /// The same as a constant of the graph.
  Value weights(size_t position, const Shape& shape) const;
};

/// Gives one value per top.
using Converter = std::vector<Value> (*)(const Layer&);
using Converters = std::map<std::string, Converter, std::less<>>;

/// Layers with weights, windows or statistics.
Converters network_layers();
/// Layers that work element by element.
Converters elementwise_layers();
/// Layers that move and select elements, and SSD's.
Converters shape_layers();

/// For a converter with one top.
template <Value (*convert)(const Layer&)>
std::vector<Value> one_top(const Layer& layer) {
  return {convert(layer)};
}

}  // namespace ingot::caffe
