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

// Each of these lists is empty, or has an entry for each of the layer's input channels. The layer is to read its input
// divided by `factors`, so its weights are multiplied by them.

QuantizedWeights quantize_weights(const Node& layer, std::span<const float> input_means,
                                  std::span<const float> factors);

/// The variance that rounding the input to `scale`, and the weights, would add to the layer's results, over their own.
/// `input_sizes` are root mean squares, and may not be empty.
double rounding_noise(const Node& layer, std::span<const float> input_sizes, float scale,
                      std::span<const float> factors);

}  // namespace ingot
