// Convolutions by computed filters as matrix products, for a device whose own kernels need packed weights.
#include "base/shape.h"
#include "graph/rewriter.h"
#include "ingot/ops.h"
#include "ops/window.h"
#include "plan/stages.h"

namespace ingot {
namespace {

/// [output pixels, taps]: places in the padded picture.
Tensor tap_places(const Window& window, int64_t padded_width) {
  Tensor places(DType::int32, {element_count(window.output), element_count(window.kernel)});
  const int64_t taps = places.shape()[1];
  int64_t index = 0;
  for (int32_t& place : places.values<int32_t>()) {
    const int64_t pixel = index / taps;
    const int64_t tap = index++ % taps;
    const int64_t y = pixel / window.output[1] * window.strides[0] + tap / window.kernel[1] * window.dilations[0];
    const int64_t x = pixel % window.output[1] * window.strides[1] + tap % window.kernel[1] * window.dilations[1];
    place = static_cast<int32_t>(y * padded_width + x);
  }
  return places;
}

Value unfolded(const Value& x, const Value& weights, const Window& window) {
  const int64_t groups = window.groups;
  const int64_t channels = window.input_channels / groups;
  const int64_t columns = window.output_channels / groups;
  const int64_t taps = element_count(window.kernel);
  const Value padded =
      window.pad_begin == Shape{0, 0} && window.pad_end == Shape{0, 0}
          ? x
          : pad(x, {0, 0, window.pad_begin[0], window.pad_begin[1]}, {0, 0, window.pad_end[0], window.pad_end[1]});
  const int64_t pixels = element_count(padded.shape(), 2, 4);
  Value rows = transpose(reshape_to(padded, {window.batch, groups, channels, pixels}), {1, 0, 3, 2});
  if (taps > 1 || pixels != element_count(window.output))
    rows = gather(rows, x.graph().constant(tap_places(window, padded.shape()[3])), 2);
  const Value filters = transpose(reshape_to(weights, {groups, columns, channels, taps}), {0, 3, 2, 1});
  const Value y = matmul(reshape_to(rows, {groups, window.batch * element_count(window.output), taps * channels}),
                         reshape_to(filters, {groups, taps * channels, columns}));
  return reshape_to(
      transpose(reshape_to(y, {groups, window.batch, window.output[0], window.output[1], columns}), {1, 0, 4, 2, 3}),
      {window.batch, window.output_channels, window.output[0], window.output[1]});
}

}  // namespace

Graph unfold_computed_filters(const Graph& graph) {
  // Narrower groups would waste most of a tile. The copy of the windows is bounded.
  constexpr int64_t kLeastColumns = 8;
  constexpr double kMostCopied = 1 << 29;
  const auto window_of = [](const Node& node) {
    return conv_window(node.attributes(), node.input(0).shape(), node.input(1).shape());
  };
  const auto gains = [&](const Node& node) {
    if (op_of(node) != Op::Conv || node.input(1).constant() || node.input(2) || node.output().shape().size() != 4 ||
        node.output().dtype() != DType::float32 || element_count(node.input(1).shape()) == 0)
      return false;
    const Window window = window_of(node);
    const double copied = static_cast<double>(window.batch * element_count(window.output)) *
                          static_cast<double>(element_count(window.kernel) * window.input_channels);
    return window.output_channels >= kLeastColumns * window.groups && copied > 0 && copied <= kMostCopied;
  };
  if (std::ranges::none_of(graph.nodes(), gains)) return graph;
  return rewrite_nodes(graph, [&](const Node& node, Rewriter& rewriter) {
    if (!gains(node)) return false;
    rewriter.replace(node.output(), unfolded(rewriter[node.input(0)], rewriter[node.input(1)], window_of(node)));
    return true;
  });
}

}  // namespace ingot
