// Kernels have windows of two axes. One of one axis gets a height of 1, and one of three has its depth taken apart.
#include <algorithm>

#include "base/error.h"
#include "base/shape.h"
#include "graph/graph.h"
#include "ops/slice.h"
#include "ops/window.h"
#include "plan/stages.h"

namespace ingot {
namespace {

/// An operator with a window, on inputs that are channels first.
struct Sliding {
  bool is_pool() const { return op == Op::Pool; }

  /// The same over some of its axes, with numeric pads. An axis of -1 is one that the window does not move along.
  Attributes on_axes(const Ints& axes) const {
    const auto picked = [&](const Shape& values, int64_t neutral) {
      Ints result;
      for (const int64_t axis : axes) result.push_back(axis < 0 ? neutral : values[axis]);
      return result;
    };
    Ints pads = picked(window.pad_begin, 0);
    std::ranges::copy(picked(window.pad_end, 0), std::back_inserter(pads));
    Attributes result = attributes;
    result.set(attr::strides, picked(window.strides, 1)).set(attr::dilations, picked(window.dilations, 1));
    result.set(attr::pads, pads).set(attr::auto_pad, "explicit");
    if (is_pool()) result.set(attr::kernel, picked(window.kernel, 1));
    if (op == Op::ConvTranspose) result.set(attr::output_padding, Ints());  // the pads include it
    return result;
  }

  bool leaves_alone(int axis) const {
    return window.kernel[axis] == 1 && window.strides[axis] == 1 && window.pad_begin[axis] == 0 &&
           window.pad_end[axis] == 0;
  }

  /// On other pictures, and weights of their rank.
  Value planar(const Value& x, const Value& weights, const Ints& axes) const {
    std::vector<Value> arguments = inputs;
    arguments[0] = x;
    if (weights) arguments[1] = weights;
    return add_op(op, arguments, on_axes(axes));
  }

  Op op;
  const Attributes& attributes;
  std::vector<Value> inputs;  ///< Without a bias.
  Window window;
  ConstantCache& cache;
};

/// [batch, channels, depth, height, width] as a batch of slices.
Value depth_into_batch(const Value& x) {
  const Shape& shape = x.shape();
  return reshape_to(transpose(x, {0, 2, 1, 3, 4}), {shape[0] * shape[2], shape[1], shape[3], shape[4]});
}

Value depth_from_batch(const Value& x, int64_t batch) {
  const Shape& shape = x.shape();
  return transpose(reshape_to(x, {batch, shape[0] / batch, shape[1], shape[2], shape[3]}), {0, 2, 1, 3, 4});
}

/// A window along the depth alone, which sees each slice as one row.
Value along_depth(const Sliding& layer, const Value& x) {
  const Shape& shape = x.shape();
  const auto as_rows = [](const Value& volume) {
    const Shape& sizes = volume.shape();
    return reshape_to(volume, {sizes[0], sizes[1], sizes[2], sizes[3] * sizes[4]});
  };
  const Value y = layer.planar(as_rows(x), layer.is_pool() ? Value() : as_rows(layer.inputs[1]), {0, -1});
  return reshape_to(y, {shape[0], y.shape()[1], y.shape()[2], shape[3], shape[4]});
}

/// For each slice of the result, the slice of the input that one tap along the depth reads.
Value slices_under_tap(const Sliding& layer, int64_t tap) {
  const Window& window = layer.window;
  const int64_t stride = window.strides[0];
  const int64_t origin = tap * window.dilations[0] - window.pad_begin[0];
  const int64_t before = std::clamp<int64_t>(ceil_div(-origin, stride), 0, window.output[0]);
  const int64_t end = std::clamp<int64_t>(ceil_div(window.input[0] - origin, stride), before, window.output[0]);
  const Value& x = layer.inputs[0];
  const Value zero_point = layer.op == Op::ConvInteger && layer.inputs.size() > 2 ? layer.inputs[2] : Value();
  const auto padded = [&](const Value& part, int64_t front, int64_t back) {
    // A graph's input needs a copy anyway. Through a Pad, it is the one that the other taps of a group read.
    if (front == 0 && back == 0 && (part.producer() || window.groups == 1 || window.kernel[0] == 1)) return part;
    return add_op(Op::Pad, {part, ints_like(x, {0, 0, front, 0, 0, 0, 0, back, 0, 0}), zero_point});
  };
  if (before == end) {
    Shape shape = x.shape();
    shape[2] = window.output[0];
    return add_op(Op::Expand, {zero_point ? reshape_to(zero_point, {}) : scalar_like(x, 0), ints_like(x, shape)});
  }
  // A negative pad crops, which spares a copy.
  if (stride == 1) return padded(x, -origin, window.output[0] + origin - window.input[0]);
  return padded(slice(x, 2, origin + before * stride, origin + (end - 1) * stride + 1, stride), before,
                window.output[0] - end);
}

/// [out, in, depth, height, width] as [depth, out, in, height, width] or as [out, depth, in, height, width].
Value turned_weights(const Sliding& layer, const Ints& order) {
  const Value& weights = layer.inputs[1];
  if (!weights.constant()) return transpose(weights, order);
  return weights.graph().constant(transposed_constant(weights.constant(), order, layer.cache));
}

Value weights_of_tap(const Sliding& layer, int64_t tap) {
  const Value& all = layer.inputs[1];
  const Shape shape = {all.shape()[0], all.shape()[1], all.shape()[3], all.shape()[4]};
  if (!all.constant()) return reshape_to(slice(all, 2, tap, tap + 1), shape);
  return all.graph().constant(layer.cache.tensor(fmt::format("tap {}", tap), {all.constant()}, [&] {
    return evaluate(Op::Gather, {all.constant(), Tensor::scalar(tap)}, {{attr::axis, 2}})[0];
  }));
}

/// The slices under the window become more channels of one picture. Groups would be interleaved by that, so each of
/// their taps is a convolution of its own.
Value convolve_slices(const Sliding& layer) {
  const int64_t taps = layer.window.kernel[0];
  std::vector<Value> parts;
  for (int64_t tap = 0; tap < taps; ++tap) parts.push_back(slices_under_tap(layer, tap));
  if (layer.window.groups == 1 || taps == 1) {
    const Shape& shape = layer.inputs[1].shape();
    const Value weights =
        reshape_to(turned_weights(layer, {0, 2, 1, 3, 4}), {shape[0], taps * shape[1], shape[3], shape[4]});
    return layer.planar(depth_into_batch(taps == 1 ? parts[0] : concat(parts, 1)), weights, {1, 2});
  }
  Value sum;
  for (int64_t tap = 0; tap < taps; ++tap) {
    const Value term = layer.planar(depth_into_batch(parts[tap]), weights_of_tap(layer, tap), {1, 2});
    sum = sum ? term + sum : term;
  }
  return sum;
}

/// For a volume whose channels are first, so that its slices are planes as they lie. The depth goes first, which takes
/// the longest lines.
Value pool_planes(const Sliding& layer) {
  const Value x = layer.leaves_alone(0) ? layer.inputs[0] : along_depth(layer, layer.inputs[0]);
  const Shape shape = x.shape();
  const Value y = layer.planar(reshape_to(x, {shape[0], shape[1] * shape[2], shape[3], shape[4]}), {}, {1, 2});
  return reshape_to(y, {shape[0], shape[1], shape[2], y.shape()[2], y.shape()[3]});
}

Value volume_form(const Sliding& layer) {
  const Value& x = layer.inputs[0];
  if (layer.leaves_alone(1) && layer.leaves_alone(2)) return along_depth(layer, x);
  if (!layer.is_pool()) return depth_from_batch(convolve_slices(layer), layer.window.batch);
  if (!x.producer()) return pool_planes(layer);  // A graph's input has its channels first.
  const Value slices = depth_from_batch(layer.planar(depth_into_batch(x), {}, {1, 2}), layer.window.batch);
  return layer.leaves_alone(0) ? slices : along_depth(layer, slices);
}

/// Drops the outer taps of a dilated filter that only ever meet padding, as in a segmenter's pyramid on a small
/// picture.
void drop_idle_taps(Sliding& layer) {
  Window& window = layer.window;
  const Tensor weights = layer.inputs[1].constant();
  Ints starts;
  Ints ends;
  for (size_t axis = 0; axis < window.input.size(); ++axis) {
    const int64_t step = window.dilations[axis];
    const int64_t span = (window.output[axis] - 1) * window.strides[axis];
    const auto idle = [&](int64_t pad) {
      return step > 1 && pad >= step && pad > span ? std::min(ceil_div(pad - span, step), pad / step) : 0;
    };
    const int64_t before = std::min(idle(window.pad_begin[axis]), window.kernel[axis] - 1);
    const int64_t reach = span + (window.kernel[axis] - 1) * step + 1 - window.pad_begin[axis] - window.input[axis];
    const int64_t after = std::min(idle(reach), window.kernel[axis] - 1 - before);
    starts.push_back(before);
    ends.push_back(window.kernel[axis] - after);
    window.kernel[axis] -= before + after;
    window.pad_begin[axis] -= before * step;
    window.pad_end[axis] -= after * step;
  }
  if (element_count(window.kernel) == element_count(weights.shape(), 2, rank_of(weights.shape()))) return;
  layer.inputs[1] =
      layer.inputs[1].graph().constant(layer.cache.tensor("taps" + to_string(starts) + to_string(ends), {weights}, [&] {
        return evaluate(Op::Slice, {weights, ints_tensor(starts), ints_tensor(ends),
                                    ints_tensor(axis_range(2, rank_of(weights.shape())))})[0];
      }));
}

bool covers_input(const Window& window) {
  const Shape none(window.input.size(), 0);
  return window.kernel == window.input && window.pad_begin == none && window.pad_end == none;
}

Value with_unit_height(const Value& x) { return reshape_to(x, {x.shape()[0], x.shape()[1], 1, x.shape()[2]}); }

/// Only a transposed convolution takes its `bias` here.
Value planar_form(const Sliding& layer, const Value& bias) {
  const auto& [op, attributes, inputs, window, cache] = layer;
  const int axes = rank_of(window.input);
  if (layer.is_pool() && covers_input(window))
    return reduce(inputs[0], attr::mode(attributes) == "max" ? Reduction::max : Reduction::mean,
                  axis_range(2, 2 + axes), true);
  if (axes == 3 && op != Op::ConvTranspose) return volume_form(layer);
  // Kernels are quickest along a row, so a picture of one column becomes one.
  const bool is_line =
      axes == 1 || (axes == 2 && window.input[1] == 1 && layer.leaves_alone(1) && window.kernel[0] > 1);
  const Value x = is_line ? with_unit_height(inputs[0]) : inputs[0];
  const Value weights = layer.is_pool() ? Value() : is_line ? with_unit_height(inputs[1]) : inputs[1];
  const Ints moving = is_line ? Ints{-1, 0} : axis_range(0, axes);
  return op == Op::ConvTranspose ? conv_transpose_as_conv(x, weights, bias, layer.on_axes(moving), cache)
                                 : layer.planar(x, weights, moving);
}

}  // namespace

Value window_form(Op op, const Attributes& attributes, std::vector<Value> inputs, ConstantCache& cache) {
  const Shape& x = inputs[0].shape();
  const bool transposed = op == Op::ConvTranspose;
  if (rank_of(x) > 5 || (!transposed && attr::channels_last(attributes)) || element_count(x) == 0) return {};
  if (transposed && inputs[1].dtype() != DType::float32) return {};
  const Window window = op == Op::Pool
                            ? pool_window(attributes, x)
                            : (transposed ? conv_transpose_window : conv_window)(attributes, x, inputs[1].shape());
  Shape shape = {window.batch, window.output_channels};
  shape.insert(shape.end(), window.output.begin(), window.output.end());
  if (element_count(shape) == 0) return {};
  Value bias;
  if ((op == Op::Conv || transposed) && inputs.size() > 2) {
    bias = inputs[2];
    inputs.resize(2);
  }
  Sliding layer{op, attributes, std::move(inputs), window, cache};
  if ((op == Op::Conv || op == Op::ConvInteger) && layer.inputs[1].constant()) drop_idle_taps(layer);
  const Value y = planar_form(layer, bias);
  return reshape_to(bias && !transposed ? y + along_axis(bias, 1, rank_of(y.shape())) : y, shape);
}

Value cropped_convolution(const Node& slice, const Uses& uses, Rewriter& rewriter, ConstantCache& cache) {
  constexpr int64_t kMostCropped = 1 << 16;
  const Value whole = slice.input(0);
  const Node node = whole.constant() ? Node() : whole.producer();
  if (!node || !is_one_of(op_of(node), {Op::Conv, Op::ConvTranspose}) || !uses.sole_reader(whole)) return {};
  const SliceRanges ranges = slice_ranges(slice);
  if (std::ranges::count(ranges.steps, 1) != std::ssize(ranges.steps) || element_count(ranges.counts) == 0 ||
      !std::equal(ranges.counts.begin(), ranges.counts.begin() + 2, whole.shape().begin()))
    return {};
  const bool transposed = op_of(node) == Op::ConvTranspose;
  const Window window = (transposed ? conv_transpose_window : conv_window)(node.attributes(), node.input(0).shape(),
                                                                           node.input(1).shape());
  const size_t axes = window.input.size();
  Ints pads(2 * axes);
  for (size_t axis = 0; axis < axes; ++axis) {
    const int64_t before = ranges.starts[axis + 2];
    const int64_t after = window.output[axis] - before - ranges.counts[axis + 2];
    const int64_t step = transposed ? 1 : -window.strides[axis];
    pads[axis] = window.pad_begin[axis] + before * step;
    pads[axes + axis] = window.pad_end[axis] + after * step;
  }
  if (transposed ? std::ranges::max(pads) > kMostCropped : std::ranges::min(pads) < 0) return {};
  Attributes attributes = node.attributes();
  attributes.set(attr::pads, pads).set(attr::auto_pad, "explicit");
  if (transposed) attributes.set(attr::output_padding, Ints());
  begin_layer_of(rewriter.target(), node);
  return window_form(op_of(node), attributes, rewriter[node.inputs()], cache);
}

}  // namespace ingot
