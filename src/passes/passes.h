// Rewrites that do not depend on the device or on the sizes of free dimensions. Each returns a new graph.
#pragma once

#include "ingot/graph.h"

namespace ingot {

/// Canonical forms, constant folding, dead and duplicate nodes, and scales folded into weights, in subgraphs too.
/// Its result is what an engine keeps and saves.
Graph simplify(const Graph& graph);

/// Puts each operator that has `channels_last` set between two Transposes, or returns `graph` itself if there is none.
/// Plans keep that attribute for the forms that kernels take, which have numeric pads and no bias.
Graph to_channels_first(const Graph& graph);

/// Has each Reshape that reads its input's own sizes keep them instead, which leaves less to do for each new size.
Graph drop_size_arithmetic(const Graph& graph);

/// Has the phase of a Fourier transform's empty bins be 0, as atan2 gives, and not NaN.
Graph define_empty_phases(const Graph& graph);

/// Makes one node of each attention and recurrent cell that has no pinned layer, or returns `graph` itself if there is
/// none. It follows quantisation, which needs to see their products, so it is never saved. Known sizes show it more.
Graph recognize_composites(const Graph& graph, std::span<const std::string> pinned_layers = {});

/// Has each dynamically quantised dense layer multiply its input as it is, by its weights as floats. For 16-bit plans.
Graph skip_dynamic_quantization(const Graph& graph);

/// Rewrites float operators between Dequantize and Quantize nodes into their integer forms, and folds the Dequantize
/// nodes of weights that are left. Runs each time an engine is readied for a device, so it is never saved.
Graph fuse_integer(const Graph& graph);
/// The same for products of two activations in a graph of known sizes, for a device that has a kernel for them.
Graph multiply_activations_as_integers(const Graph& graph);

}  // namespace ingot
