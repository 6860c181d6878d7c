// Resize is separable: along each axis, an output sample is a weighted sum of a few input samples. Every device works
// from these tables, so they agree on all modes.
#pragma once

#include <vector>

#include "base/memory.h"
#include "ingot/graph.h"

namespace ingot {

struct ResizeAxis {
  int taps = 1;
  CountedVector<int32_t> indices;       ///< [outputs, taps], all inside the input.
  CountedVector<float> weights;         ///< [outputs, taps].
  CountedVector<double> exact_weights;  ///< The same, before they are rounded.
  CountedVector<uint8_t> outside;       ///< Empty, or for each output whether it takes the attribute `extrapolation`.
  bool identity = false;                ///< The axis is left as it is.
};

/// One table per axis of `x`. `scales`, `sizes` and `roi` are the node's inputs 1 to 3; any may be empty.
std::vector<ResizeAxis> resize_tables(const Attributes& attributes, const Shape& x, const Tensor& scales,
                                      const Tensor& sizes, const Tensor& roi);

}  // namespace ingot
