// Small networks and data for the tests of quantisation. INGOT_TEST_DEVICE chooses where they run.
#pragma once

#include "support/support.h"

namespace ingot::test {

ContextOptions quant_device();

/// A named convolution that keeps the picture's size, and roughly its variance.
Value named_conv(const Value& x, const std::string& name, int64_t channels, int64_t kernel = 3, int64_t groups = 1);

/// A stem, max pooling, a projected and a plain residual block, a depthwise layer, a concatenation and a classifier.
Graph residual_network(int64_t batch = kFree);

/// Four convolutions. The first `channels` results of the second, "planted", are `factor` times too large, which
/// the weights of "reader" undo.
Graph planted_network(float factor, int64_t channels);

Batches random_batches(const Graph& graph, int count = 4);
Calibration calibrated(const Graph& graph);

/// The error of the output "y" against the float graph's, on inputs that calibration has not seen.
double held_out_error(const Graph& graph, const Engine& engine);

}  // namespace ingot::test
