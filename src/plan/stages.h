// The stages of `lower`, in order.
#pragma once

#include <optional>
#include <vector>

#include "graph/graph.h"
#include "graph/rewriter.h"
#include "plan/lower.h"

namespace ingot {

/// Has products and norms compute only the rows that a Slice or Gather after them keeps.
Graph compute_only_needed_rows(const Graph& graph);

/// Makes one convolution of those in a sum that read one input, where the window of one holds the others'.
Graph merge_parallel_convolutions(const Graph& graph, std::span<const std::string> pinned_layers, ConstantCache& cache);

/// Moves large pointwise convolutions before the Resizes that they read, through a Concat too.
Graph convolve_before_resizing(const Graph& graph, ConstantCache& cache);

/// Rewrites operators that no backend has a kernel for in terms of those that they do.
Graph to_kernel_forms(const Graph& graph, const LoweringRules& rules, ConstantCache& cache);

/// Attention without a bias of zeros, with shared heads on an axis of their own, and with its depths padded by zeros.
/// No value if that changes nothing.
Value attention_form(const Node& node, const std::vector<Value>& inputs, int64_t depth_multiple);

/// A GatherElements whose constant indices are the same for each matrix, as a Gather by one set of them; or no value.
Value gather_with_shared_indices(const Node& node, const std::vector<Value>& inputs);
/// For a Transpose of the matrices that such a Gather gives: one by transposed indices; or no value.
Value transposed_gather(const Node& transpose, const Value& input);
/// For a Reshape that parts the samples and heads of a function of such Gathers: that function with those axes, so that
/// a mask after it joins its epilogue; or no value.
Value gathers_with_heads(const Node& reshape, const Value& input, const Uses& uses);

/// For a ScatterND that replaces a large box of its data, as exporters write an assignment to a slice: the box joined
/// with what lies around it; or no value.
Value scatter_of_box(const Node& node, const std::vector<Value>& inputs);

/// For a constant that is added to a Concat of a class token and patches: the Concat of the sums, of which the patches'
/// can be part of their product's epilogue; or no value.
Value positions_before_concat(const Node& node, const Uses& uses, Rewriter& rewriter, ConstantCache& cache);

/// A convolution or Pool in terms of those with two spatial axes, numeric pads and no bias. No value if it has no such
/// form.
Value window_form(Op op, const Attributes& attributes, std::vector<Value> inputs, ConstantCache& cache);
/// For a Slice that crops what a convolution gives to it alone, as in a causal network: that form of the convolution
/// with other pads; or no value.
Value cropped_convolution(const Node& slice, const Uses& uses, Rewriter& rewriter, ConstantCache& cache);
/// The ConvTranspose of `x` as convolutions that compute the phases of the stride as channels, and a shuffle.
Value conv_transpose_as_conv(const Value& x, const Value& weights, const Value& bias, const Attributes& attributes,
                             ConstantCache& cache);

/// Has planar convolutions whose filters are computed gather their windows, and multiply those as a matrix.
Graph unfold_computed_filters(const Graph& graph);
/// The same for transposed convolutions, before they are split into phases.
Graph fold_computed_filters(const Graph& graph);

struct LaidOutGraph {
  Graph graph;
  Graph source;
  /// By value of `source`, if `graph` has a tensor of that name for it: see `Slot::axes`.
  std::vector<std::optional<Shape>> source_axes;
};

/// Puts pictures channels last, and leaves as few Transposes as it can.
LaidOutGraph choose_layouts(const Graph& graph, bool convolves_planes, ConstantCache& cache);

/// Makes one Gather of each roll of whole rows, with the moves around it.
Graph gather_rolls(const Graph& graph);

/// Groups the nodes into layers.
Schedule fuse_layers(const LaidOutGraph& laid_out, const LoweringRules& rules);

/// Whether a product or a pointwise node computes the value for one reader, which could so join its epilogue.
bool is_private_result(const Value& value, const Uses& uses);
/// All plans share the result.
Tensor transposed_constant(const Tensor& constant, const Ints& order, ConstantCache& cache);
/// Of convolutions that become one, shared likewise. No tensor if none has a bias.
Tensor summed_bias(const std::vector<Tensor>& biases, ConstantCache& cache);
/// A vector reshaped to broadcast along `axis` of a tensor of that rank.
Value along_axis(const Value& vector, int axis, int rank);
/// Whether the node maps each element on its own: an elementwise function, or a Quantize or Dequantize with one
/// constant scale.
bool is_pointwise(const Node& node);

}  // namespace ingot
