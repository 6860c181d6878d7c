// The weights of a Conv or MatMul in 8 bits.
#pragma once

#include <span>
#include <vector>

#include "base/memory.h"
#include "ingot/graph.h"

namespace ingot {

struct QuantizedWeights {
  Tensor integers;  ///< int8 from -127 to 127, in the shape of the weights.
  Tensor scales;    ///< One for each output channel.
  int64_t axis = 0;
  /// For each output channel, what to add so that the layer's mean is as it was. Empty without `input_means`.
  CountedVector<double> corrections;
};

/// `input_means` is empty, or has the mean of each of the layer's input channels.
QuantizedWeights quantize_weights(const Node& layer, std::span<const float> input_means);

}  // namespace ingot
