// Along one axis, a transposed convolution's output `q * stride + phase` (before cropping) is the sum over t of
// input[q - t] * weight[t * stride + phase]. For each phase, that is an ordinary convolution over q.
#include <algorithm>

#include "base/shape.h"
#include "graph/graph.h"
#include "ingot/ops.h"
#include "ops/window.h"
#include "plan/stages.h"

namespace ingot {
namespace {

/// From [in, out / groups, kh, kw] to [out * stride_h * stride_w, in / groups, taps_h, taps_w].
Tensor phase_weights(const Tensor& weights, const Window& window, const Shape& taps) {
  const int64_t group_inputs = window.input_channels / window.groups;
  const int64_t group_outputs = window.output_channels / window.groups;
  const Shape& stride = window.strides;
  Tensor result(DType::float32, {window.output_channels * stride[0] * stride[1], group_inputs, taps[0], taps[1]});
  const auto to = result.values<float>();
  const float* from = weights.values<float>().data();
  for (int64_t in = 0; in < window.input_channels; ++in) {
    for (int64_t out = in / group_inputs * group_outputs, end = out + group_outputs; out < end; ++out) {
      for (int64_t row = 0; row < window.kernel[0]; ++row) {
        for (int64_t column = 0; column < window.kernel[1]; ++column) {
          const int64_t y = row * window.dilations[0];
          const int64_t x = column * window.dilations[1];
          const int64_t filter = (out * stride[0] + y % stride[0]) * stride[1] + x % stride[1];
          const int64_t plane = filter * group_inputs + in % group_inputs;
          to[(plane * taps[0] + taps[0] - 1 - y / stride[0]) * taps[1] + taps[1] - 1 - x / stride[1]] = *from++;
        }
      }
    }
  }
  return result;
}

int64_t floor_div(int64_t a, int64_t b) { return a / b - (a % b < 0 ? 1 : 0); }

}  // namespace

Value conv_transpose_as_conv(const Value& x, const Tensor& weights, const Attributes& attributes,
                             ConstantCache& cache) {
  const Window window = conv_transpose_window(attributes, x.shape(), weights.shape());
  Shape taps(2);
  Shape crop(2);
  Ints pads(4);
  for (int axis = 0; axis < 2; ++axis) {
    const int64_t stride = window.strides[axis];
    const int64_t begin = window.pad_begin[axis];
    taps[axis] = ceil_div((window.kernel[axis] - 1) * window.dilations[axis] + 1, stride);
    const int64_t first = std::min(floor_div(begin, stride), taps[axis] - 1);
    const int64_t last = std::max(floor_div(begin + window.output[axis] - 1, stride), window.input[axis] - 1);
    pads[axis] = taps[axis] - 1 - first;
    pads[axis + 2] = last - (window.input[axis] - 1);
    crop[axis] = begin - first * stride;
  }
  const std::string recipe =
      "phases" + to_string(window.strides) + to_string(window.dilations) + std::to_string(window.groups);
  const Tensor filters = cache.tensor(recipe, {weights}, [&] { return phase_weights(weights, window, taps); });

  Value y = add_op("Conv", {x, x.graph().constant(filters)}, {{"pads", pads}, {"groups", window.groups}});
  const int64_t rows = y.shape()[2];
  const int64_t columns = y.shape()[3];
  const Shape& stride = window.strides;
  y = reshape_to(y, {window.batch, window.output_channels, stride[0], stride[1], rows, columns});
  y = reshape_to(transpose(y, {0, 1, 4, 2, 5, 3}),
                 {window.batch, window.output_channels, rows * stride[0], columns * stride[1]});
  if (y.shape()[2] == window.output[0] && y.shape()[3] == window.output[1]) return y;
  const Ints ends = {crop[0] + window.output[0], crop[1] + window.output[1]};
  return add_op("Slice", {y, ints_like(y, crop), ints_like(y, ends), ints_like(y, {2, 3})});
}

}  // namespace ingot
