// Convolutions by computed filters as matrix products, for a device whose own kernels need packed weights.
#include <algorithm>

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

/// [output pixels, terms]: the (input pixel, tap) that each term is, or the count of those for one that is missing.
Tensor term_places(const Window& window) {
  const int64_t taps = element_count(window.kernel);
  const int64_t count = element_count(window.input) * taps;
  const auto landing = [&](int axis, int64_t pixel, int64_t tap) {
    return pixel * window.strides[axis] + tap - window.pad_begin[axis];
  };
  const auto most_terms = [&](int axis) { return ceil_div(window.kernel[axis], window.strides[axis]); };
  const int64_t terms = most_terms(0) * most_terms(1);
  Tensor table(DType::int32, {element_count(window.output), terms});
  const auto places = table.values<int32_t>();
  std::ranges::fill(places, count);
  for (int64_t index = 0; index < count; ++index) {
    const int64_t y = landing(0, index / taps / window.input[1], index % taps / window.kernel[1]);
    const int64_t x = landing(1, index / taps % window.input[1], index % taps % window.kernel[1]);
    if (y < 0 || y >= window.output[0] || x < 0 || x >= window.output[1]) continue;
    *std::ranges::find(places.subspan((y * window.output[1] + x) * terms, terms), count) = static_cast<int32_t>(index);
  }
  return table;
}

/// Multiplies each pixel by every tap, and adds up the terms that land on each output.
Value folded(const Value& x, const Value& weights, const Window& window) {
  const int64_t groups = window.groups;
  const int64_t channels = window.input_channels / groups;
  const int64_t columns = window.output_channels / groups;
  const int64_t taps = element_count(window.kernel);
  const int64_t pixels = element_count(window.input);
  const Value rows = transpose(reshape_to(x, {window.batch, groups, channels, pixels}), {0, 1, 3, 2});
  const Value filters = transpose(reshape_to(weights, {groups, channels, columns, taps}), {0, 1, 3, 2});
  const Value products = matmul(rows, reshape_to(filters, {groups, channels, taps * columns}));
  const Value terms = pad(reshape_to(products, {window.batch * groups, pixels * taps, columns}), {0, 0, 0}, {0, 1, 0});
  const Value y = reduce(gather(terms, x.graph().constant(term_places(window)), 1), Reduction::sum, {2});
  return reshape_to(transpose(y, {0, 2, 1}),
                    {window.batch, window.output_channels, window.output[0], window.output[1]});
}

// Narrower groups would waste most of a tile. The copy of the windows is bounded.
constexpr int64_t kLeastColumns = 8;
constexpr double kMostCopied = 1 << 29;

bool has_computed_filters(const Node& node) {
  return !node.input(1).constant() && node.output().shape().size() == 4 && node.output().dtype() == DType::float32 &&
         element_count(node.input(1).shape()) > 0;
}

/// For a copy of each tap and channel at so many pixels.
bool pays_to_copy(const Window& window, const Shape& pixels, int64_t channels) {
  const double copied = static_cast<double>(window.batch * element_count(pixels)) *
                        static_cast<double>(element_count(window.kernel) * channels);
  return window.output_channels >= kLeastColumns * window.groups && copied > 0 && copied <= kMostCopied;
}

}  // namespace

Graph fold_computed_filters(const Graph& graph) {
  const auto window_of = [](const Node& node) {
    return conv_transpose_window(node.attributes(), node.input(0).shape(), node.input(1).shape());
  };
  const auto gains = [&](const Node& node) {
    if (op_of(node) != Op::ConvTranspose || !has_computed_filters(node)) return false;
    const Window window = window_of(node);
    return element_count(window.output) > 0 && element_count(window.dilations) == 1 &&
           element_count(window.output) <= 4 * element_count(window.input) * element_count(window.kernel) &&
           pays_to_copy(window, window.input, window.output_channels);
  };
  if (!any_node(graph, gains)) return graph;
  return rewrite_nodes(graph, [&](const Node& node, Rewriter& rewriter) {
    if (!gains(node)) return false;
    const Value y = folded(rewriter[node.input(0)], rewriter[node.input(1)], window_of(node));
    rewriter.replace(node.output(), node.input(2) ? y + along_axis(rewriter[node.input(2)], 1, 4) : y);
    return true;
  });
}

Graph unfold_computed_filters(const Graph& graph) {
  const auto window_of = [](const Node& node) {
    return conv_window(node.attributes(), node.input(0).shape(), node.input(1).shape());
  };
  const auto gains = [&](const Node& node) {
    if (op_of(node) != Op::Conv || node.input(2) || !has_computed_filters(node)) return false;
    const Window window = window_of(node);
    return pays_to_copy(window, window.output, window.input_channels);
  };
  if (!any_node(graph, gains)) return graph;
  return rewrite_nodes(graph, [&](const Node& node, Rewriter& rewriter) {
    if (!gains(node)) return false;
    rewriter.replace(node.output(), unfolded(rewriter[node.input(0)], rewriter[node.input(1)], window_of(node)));
    return true;
  });
}

}  // namespace ingot
