// The sliding window of Conv, ConvInteger, ConvTranspose and Pool, with every attribute resolved to numbers.
#pragma once

#include "ingot/graph.h"

namespace ingot {

/// One entry per spatial axis. Output i reads inputs `i * stride - pad_begin + tap * dilation`; for ConvTranspose it is
/// input i that writes those outputs. With `ceil_mode`, a last window may hang over `pad_end`.
struct Window {
  Shape input, output, kernel, strides, dilations, pad_begin, pad_end;
  int64_t batch = 0;
  int64_t input_channels = 0;
  int64_t output_channels = 0;
  int64_t groups = 1;  ///< For Pool, the number of channels.
};

// Shapes are as the node has them, channels first or last. Where an input's size is free, so is the output's, and
// automatic pads are not meaningful. These throw if the shapes and attributes do not agree.
Window conv_window(const Attributes& attributes, const Shape& x, const Shape& weights);
Window conv_transpose_window(const Attributes& attributes, const Shape& x, const Shape& weights);
Window pool_window(const Attributes& attributes, const Shape& x);

}  // namespace ingot
